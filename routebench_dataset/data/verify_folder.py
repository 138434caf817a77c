"""Checking one folder of ours: its files and then, for a dataset, its benchmark's guarantees."""

from collections.abc import Iterable
from pathlib import Path

from routebench_dataset.data.verify_corpora import verify_corpora, verify_paraphrases
from routebench_dataset.data.verify_episodes import verify_episodes
from routebench_dataset.episodes.splits import NAME as EPISODES
from routebench_dataset.release import check_files, read_manifest
from routebench_dataset.release.write import finish_build
from routebench_dataset.results.verify import Check, VerifiedFolder
from routebench_dataset.rules.configs import EDITIONS

GUARANTEES = {
    EPISODES: verify_episodes,
    **{edition.corpora: verify_corpora for edition in EDITIONS.values()},
    **{edition.paraphrases: verify_paraphrases for edition in EDITIONS.values()},
}


def verify_folder(folder: Path) -> VerifiedFolder:
    finish_build(folder)
    manifest = read_manifest(folder)
    checks = check_files(folder, manifest)
    verified = VerifiedFolder(
        passed=all_passed(checks), folder=str(folder), name=manifest.name, checks=checks
    )
    if not verified["passed"] or manifest.kind != "dataset" or manifest.name not in GUARANTEES:
        return verified
    findings = GUARANTEES[manifest.name](folder, manifest)
    return {
        **verified,
        **findings,
        "passed": all_passed(findings["checks"]),
        "checks": checks + findings["checks"],
    }


def all_passed(checks: Iterable[Check]) -> bool:
    return all(check["passed"] for check in checks)
