"""`routebench verify`: checksums, schema, and the benchmark's own guarantees."""

from pathlib import Path
from typing import Any

from routebench_dataset.data.verify_corpora import verify_corpora, verify_paraphrases
from routebench_dataset.data.verify_episodes import verify_episodes
from routebench_dataset.episodes.splits import NAME as EPISODES
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.release import check_files, read_manifest
from routebench_dataset.release.manifest import MANIFEST
from routebench_dataset.release.write import finish_build
from routebench_dataset.rules.configs import CORPORA, PARAPHRASES

GUARANTEES = {EPISODES: verify_episodes, CORPORA: verify_corpora, PARAPHRASES: verify_paraphrases}


def verify(folder: StrPath) -> dict[str, Any]:
    """Check a dataset or a run, or each of those directly inside `folder`. `passed` sums up the `checks`."""
    path = Path(folder)
    if not path.is_dir():
        raise InputError(f"There is no folder {folder}.")
    if (path / MANIFEST).exists():
        return _verify_one(path)
    inside = [found.parent for found in sorted(path.glob(f"[!.]*/{MANIFEST}"))]
    parts = {
        part.name: _verify_one(part)
        for part in inside
        if part.name in GUARANTEES or (part / "run.json").exists()
    }
    if not parts:
        raise InputError(f"{folder} has no {MANIFEST}, and holds no dataset or run that routebench wrote.")
    checks = [
        check | {"name": f"{name}: {check['name']}"} for name in parts for check in parts[name]["checks"]
    ]
    return {
        "folder": str(path),
        "passed": all(check["passed"] for check in checks),
        "checks": checks,
        "parts": parts,
    }


def _verify_one(folder: Path) -> dict[str, Any]:
    finish_build(folder)
    manifest = read_manifest(folder)
    result: dict[str, Any] = {
        "folder": str(folder),
        "name": manifest.name,
        "checks": check_files(folder, manifest),
    }
    intact = all(check["passed"] for check in result["checks"])
    if intact and manifest.kind == "dataset" and manifest.name in GUARANTEES:
        found = GUARANTEES[manifest.name](folder, manifest)
        result |= found | {"checks": result["checks"] + found["checks"]}
    return {"passed": all(check["passed"] for check in result["checks"])} | result
