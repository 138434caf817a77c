"""Resume checkpoints. Each is checked before it is used, since the trainer passes over a missing file.

A checkpoint has a manifest of its files and of the models that the run has kept so far, which a resumed run
would not write again. When training ends, one manifest of the models replaces the resume checkpoints.
"""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from routebench_dataset import migrate
from routebench_dataset.errors import InputError
from routebench_dataset.files import file_sha256, flush_to_disk, read_json, write_json
from routebench_dataset.formats import FINAL_MODEL, Format
from routebench_dataset.progress import say
from routebench_dataset.release import Manifest, check_files
from routebench_dataset.release.manifest import MANIFEST, read_manifest_file

RESUME, TRAINED, PRECISION = ".resume", ".trained.json", "precision.json"
KEPT_MODEL = re.compile(r"initial|checkpoint-(?P<step>\d+)")
ANSWERS = "answers.jsonl"
AFTER_TRAINING = ("steps.jsonl", ANSWERS, f"*/{ANSWERS}")  # by these a run knows to go on with its scoring


class ResumeCheckpoints:
    """Those in the folder of one run."""

    def __init__(self, run: Path) -> None:
        self.run = run
        self._kept: dict[str, str] = {}  # each model is hashed once, however many checkpoints follow it

    def folder(self, step: int) -> Path:
        return self.run / RESUME / f"checkpoint-{step}"

    def steps(self) -> list[int]:
        names = (KEPT_MODEL.fullmatch(path.name) for path in (self.run / RESUME).glob("checkpoint-*"))
        return sorted(int(name["step"]) for name in names if name)

    def seal(self, step: int, dtype: str) -> None:
        """Write the manifest of the checkpoint that the trainer has just saved."""
        write_json(
            self.folder(step) / PRECISION, {"format_version": Format.PRECISION.version, "dtype": dtype}
        )
        files = self._kept_until(step) | self._hashes(self.folder(step).iterdir())
        Manifest(kind="model", name=RESUME, files=files).save(self.folder(step) / MANIFEST)

    def drop_damaged(self) -> None:
        """Remove checkpoints, from the newest back, until one is intact."""
        (self.run / TRAINED).unlink(missing_ok=True)
        for checkpoint in map(self.folder, reversed(self.steps())):
            damage = (
                migrate.unlisted_damage(checkpoint)
                if migrate.is_unlisted(checkpoint)
                else self._damage(checkpoint / MANIFEST)
            )
            if damage is None:
                return
            say(f"Not resuming from {checkpoint}: {damage}.")
            shutil.rmtree(checkpoint)

    def check_precision(self, step: int, dtype: str) -> None:
        """A run records one precision, and `auto` may mean another on the device that resumes it."""
        path = self.folder(step) / PRECISION
        if path.is_file() and (earlier := read_json(path, Format.PRECISION)["dtype"]) != dtype:
            raise InputError(
                f"{self.run} was trained in {earlier} up to step {step}, and would go on in {dtype}. "
                "Resume it on the kind of device that it began on, or choose another --out."
            )

    def finish(self, step: int) -> None:
        """Training is over, and its final model is written."""
        files = self._kept_until(step) | self._hashes(self.run.glob(f"{FINAL_MODEL}/*"))
        Manifest(kind="model", name=TRAINED, files=files).save(self.run / TRAINED)
        shutil.rmtree(self.run / RESUME, ignore_errors=True)

    def drop_damaged_models(self) -> None:
        """A run that was stopped while it was being scored trains again if its models have changed since."""
        if (self.run / TRAINED).exists() and (damage := self._damage(self.run / TRAINED)):
            say(f"Training {self.run} again: {damage}.")
            for path in [path for pattern in AFTER_TRAINING for path in self.run.glob(pattern)]:
                path.unlink()
            shutil.rmtree(self.run / FINAL_MODEL, ignore_errors=True)
            (self.run / TRAINED).unlink()

    def _kept_until(self, step: int) -> dict[str, str]:
        """The hashes of the models kept up to `step`. A resumed run writes any later one again."""
        for folder in self.run.iterdir():
            if (name := KEPT_MODEL.fullmatch(folder.name)) and int(name["step"] or 0) <= step:
                new = (path for path in folder.iterdir() if self._name(path) not in self._kept)
                self._kept |= self._hashes(path for path in new if path.name != ANSWERS)
        return self._kept

    def _hashes(self, paths: Iterable[Path]) -> dict[str, str]:
        hashes = {}
        for path in filter(Path.is_file, paths):
            flush_to_disk(path)
            hashes[self._name(path)] = file_sha256(path)
        return hashes

    def _name(self, path: Path) -> str:
        return path.relative_to(self.run).as_posix()

    def _damage(self, manifest: Path) -> str | None:
        try:
            (check,) = check_files(self.run, read_manifest_file(manifest))
        except InputError:
            return "its list of files is missing or damaged"
        return None if check["passed"] else check["detail"]
