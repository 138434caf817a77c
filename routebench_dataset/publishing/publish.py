"""Making a repo hold a folder, under a tag that never moves."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from routebench_dataset.errors import InputError
from routebench_dataset.publishing.publishable import find_kind, verified_change
from routebench_dataset.release.hub import Repo, RepoChange, RepoState
from routebench_dataset.release.manifest import MANIFEST
from routebench_dataset.release.retry import HubError
from routebench_dataset.release.upload import Upload, check_no_keys
from routebench_dataset.results.push import Published
from routebench_dataset.sweeps.archive import FREED, Archive, check_run, grown_retrainings, run_uploads
from routebench_dataset.sweeps.folder import SweepFolder


def publish_folder(
    folder: Path, repo: str, tag: str | None, public: bool, dry_run: bool, overwrite: bool
) -> Published:
    """Publish anything but a sweep, in one commit."""
    kind = find_kind(folder)
    # The token is checked before the slow verification, but nothing is created for a folder that fails it.
    target = None if dry_run else Repo(repo, kind, public=public, overwrite=overwrite)
    change = verified_change(folder, kind, repo, offline=dry_run)
    check_no_keys(change.uploads)
    summary = _summary(kind, change.uploads)
    left_out = sorted({path.name for path in folder.glob("[!.]*")} - change.uploads.keys())
    if kind == "model" and left_out and not (folder / MANIFEST).is_file():
        summary["left_out"] = left_out
    if target is None:
        return summary

    target.create()
    if tag and (tagged := target.state(tag)):
        same_files = tagged.manifest and tagged.manifest.files == change.manifest.files
        if not (same_files and tagged.holds(change.uploads)):
            raise HubError(
                f"{repo} already has a {tag} with other content. A tag never moves: choose a new one."
            )
        return summary | {"commit": tagged.commit}

    def plan(state: RepoState) -> RepoChange:
        # A page is generated. A new release of data or code loses nothing if a tag keeps the last.
        if kind == "space" or (kind != "model" and tag and state.manifest and target.is_tagged(state)):
            return replace(change, expendable=state.ours)
        grown = grown_retrainings(target, state, change.uploads)
        return replace(change, expendable={*change.expendable, *grown})

    commit = target.update(plan, f"Release {tag}" if tag else f"Update {change.manifest.name}")
    if tag:
        target.tag(tag, commit)
    return summary | {"commit": commit}


def publish_sweep(
    folder: SweepFolder,
    repo: str,
    tag: str | None,
    public: bool,
    dry_run: bool,
    free_disk: bool,
    overwrite: bool,
) -> Published:
    """Add the finished runs that the archive lacks, each in a commit of its own."""
    names = [result["name"] for result in folder.results()]
    if not names:
        raise InputError(f"{folder.path} has no finished run yet.")
    uploads = {
        f"{name}/{path}": file for name in names for path, file in run_uploads(folder.path / name).items()
    }
    summary = _summary("sweep", uploads) | {"runs": len(names)}
    if dry_run:
        for name in names:
            if not (folder.path / name / FREED).exists():
                check_run(folder.path / name)
        return summary
    archive = Archive(folder, repo, public=public, free_disk=free_disk, overwrite=overwrite)
    archive.check(folder.plan())
    tagged = archive.repo.state(tag) if tag else None
    if tagged and not tagged.holds(uploads):
        raise HubError(f"{repo} already has a {tag} without these runs. A tag never moves: choose a new one.")
    archive.push_all()
    commit = tagged.commit if tagged else archive.repo.update(lambda _: None, "")
    if tag and not tagged:
        archive.repo.tag(tag, commit)
    return summary | {"commit": commit}


def _summary(kind: str, uploads: Mapping[str, Upload]) -> Published:
    return {"kind": kind, "files": sorted(uploads), "bytes": sum(upload.size for upload in uploads.values())}
