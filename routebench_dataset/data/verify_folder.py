"""Checking one folder of ours: its files and then, for a dataset, its benchmark's guarantees."""

from pathlib import Path
from typing import Any

from routebench_dataset.data.verify_corpora import verify_corpora, verify_paraphrases
from routebench_dataset.data.verify_episodes import verify_episodes
from routebench_dataset.episodes.splits import NAME as EPISODES
from routebench_dataset.release import check_files, read_manifest
from routebench_dataset.release.write import finish_build
from routebench_dataset.rules.configs import CORPORA, PARAPHRASES

GUARANTEES = {EPISODES: verify_episodes, CORPORA: verify_corpora, PARAPHRASES: verify_paraphrases}


def verify_folder(folder: Path) -> dict[str, Any]:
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
