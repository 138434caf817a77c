"""A sweep on the Hub: one model repo, a subfolder and a commit for each run."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from routebench_dataset.errors import InputError
from routebench_dataset.files import json_lines, parse_json, read_json, write_json
from routebench_dataset.formats import RESULT_FILE, RETRAINED, SWEEP_RESULTS_FILE, Format
from routebench_dataset.models.base_files import changed_files
from routebench_dataset.progress import progress, say
from routebench_dataset.release import Manifest, check_files, read_manifest
from routebench_dataset.release.hub import Repo, RepoChange, RepoState
from routebench_dataset.release.manifest import CARD
from routebench_dataset.release.retry import HubError, QuotaError
from routebench_dataset.release.upload import Upload
from routebench_dataset.report.model_card import model_card
from routebench_dataset.results.runs import RunResult
from routebench_dataset.results.sweeps import ArchiveStatus, PlanEntry
from routebench_dataset.sweeps.folder import PLAN, SweepFolder
from routebench_dataset.training.run import read_result

NAME = "routebench-sweep"
FREED = "freed.json"


class Archive:
    def __init__(
        self, folder: SweepFolder, repo: str, *, public: bool = False, free_disk: bool = False
    ) -> None:
        self.folder, self.free_disk = folder, free_disk
        self.repo = Repo(repo, "model", public=public)
        self.repo.create()
        self._full = False

    def check(self, plan: Iterable[PlanEntry]) -> None:
        """Refuse a repo that holds something else, before any training."""
        self.repo.update(lambda state: self._check(state, plan), "")

    def push(self, name: str) -> None:
        """Upload a finished run unless it is there. Its weights are freed only once the hashes match."""
        folder = self.folder.path / name
        uploads = {f"{name}/{path}": upload for path, upload in run_uploads(folder).items()}
        check = cache(lambda: check_run(folder))  # it reads every byte, so once serves all tries
        commit = self.repo.update(lambda state: self._add(state, name, uploads, check), f"Add {name}")
        if self.free_disk:
            write_json(
                folder / FREED,
                {"format_version": Format.SWEEP.version, "repo": self.repo.name, "commit": commit},
            )
            for path in uploads:
                if path.endswith(".safetensors"):
                    (self.folder.path / path).unlink(missing_ok=True)

    def try_push(self, name: str) -> None:
        """Training goes on while the Hub is down or full. `push_all` makes up for it at the end."""
        if self._full:
            return
        try:
            self.push(name)
        except QuotaError as error:
            self._full = True
            say(f"{error} Training goes on, and from {name} on the runs stay on this disk.")
        except Exception as error:
            say(f"{name} is not archived yet. {error}")

    def push_all(self) -> ArchiveStatus:
        names = [result["name"] for result in self.folder.results()]
        state = self.repo.state()
        with progress("Archiving", len(names), " runs") as bar:
            for name in names:
                folder = self.folder.path / name
                there = state and state.holds(
                    {f"{name}/{path}": file for path, file in run_uploads(folder).items()}
                )
                if not there or (self.free_disk and any(folder.rglob("*.safetensors"))):
                    with self.folder.lock(name):
                        self.push(name)
                bar.update()
        return {"repo": self.repo.name, "runs": len(names)}

    def _check(self, state: RepoState, plan: Iterable[PlanEntry]) -> None:
        self.repo.check_writable(state, NAME, [CARD, PLAN, SWEEP_RESULTS_FILE])
        ours = list(plan)
        for theirs in self._plan(state):
            for entry in ours:
                renamed = (entry["name"] == theirs["name"]) != (entry["key"] == theirs["key"])
                if renamed or (entry["cell"] == theirs["cell"] and entry["cell_key"] != theirs["cell_key"]):
                    raise HubError(
                        f"{self.repo.name} has a {theirs['name']} from another recipe, which its card would "
                        f"confuse with {entry['name']}. Use another repo."
                    )

    def _add(
        self, state: RepoState, name: str, uploads: dict[str, Upload], check: Callable[[], None]
    ) -> RepoChange | None:
        if state.holds(uploads):
            return None
        folder = self.folder.path / name
        listed = state.manifest.files if state.manifest else {}
        if listed.get(f"{name}/{RESULT_FILE}") not in (None, uploads[f"{name}/{RESULT_FILE}"].sha256):
            raise HubError(f"{self.repo.name} already has another {name}. An archived run is never replaced.")
        self._check(state, self.folder.plan())
        sealed = {path: file for path, file in uploads.items() if not path.startswith(f"{name}/{RETRAINED}/")}
        if not state.holds(sealed):  # otherwise only retrainings are new, and the weights may have been freed
            check()

        # Rows that other workers and other machines have pushed stay, whatever this folder knows of them.
        results = {result["name"]: result for result in self._results(state)}
        results[name] = read_result(folder)
        self._check_base(results[name], results.values())
        plan = {entry["name"]: entry for entry in (*self._plan(state), *self.folder.plan())}
        rows = [results[planned] for planned in plan if planned in results]
        uploads = uploads | {
            PLAN: Upload.of_text(
                json.dumps({"format_version": Format.SWEEP.version, "runs": list(plan.values())})
            ),
            SWEEP_RESULTS_FILE: Upload.of_text(json_lines(rows)),
            CARD: Upload.of_text(model_card(self.repo.name, list(plan.values()), rows)),
        }
        files = listed | {path: upload.sha256 for path, upload in uploads.items()}
        return RepoChange(Manifest(kind="model", name=NAME, files=files), uploads)

    def _check_base(self, new: RunResult, archived: Iterable[RunResult]) -> None:
        for other in (run for run in archived if run["cell"] == new["cell"]):
            if changed := changed_files(other.get("base_files", {}), new.get("base_files", {})):
                raise HubError(
                    f"{self.repo.name} has a {other['name']} whose base model had another {changed} than "
                    f"that of {new['name']}. Use another repo."
                )

    def _results(self, state: RepoState) -> list[RunResult]:
        if SWEEP_RESULTS_FILE not in state.files:
            return []
        try:
            with self.repo.download(SWEEP_RESULTS_FILE, state.commit).open("rb") as file:
                return [parse_json(line) for line in file]
        except json.JSONDecodeError as error:
            raise HubError(f"{SWEEP_RESULTS_FILE} in {self.repo.name} is damaged: {error.msg}.") from None

    def _plan(self, state: RepoState) -> list[PlanEntry]:
        if PLAN not in state.files:
            return []
        return list(read_json(self.repo.download(PLAN, state.commit), Format.SWEEP)["runs"])


def run_uploads(folder: Path) -> dict[str, Upload]:
    """A finished run's files, with the hashes that they had when it finished, and its retrainings so far."""
    sealed = read_manifest(folder).files
    uploads = {path: Upload.of_file(folder / path, sha256) for path, sha256 in sealed.items()}
    for path in sorted(folder.glob(f"{RETRAINED}/[!.]*.npz")):  # read now, since a worker may replace it
        uploads[f"{RETRAINED}/{path.name}"] = Upload.of_bytes(path.read_bytes())
    return uploads


def check_run(folder: Path) -> None:
    checksums, *_ = check_files(folder, read_manifest(folder))
    if not checksums["passed"]:
        freed = read_json(folder / FREED, Format.SWEEP)["repo"] if (folder / FREED).exists() else None
        cause = f"its weights are now only in {freed}" if freed else checksums["detail"]
        raise InputError(f"Cannot upload {folder}: {cause}.")
