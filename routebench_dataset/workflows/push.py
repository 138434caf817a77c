"""`routebench push`: publish a dataset, a model, a sweep or a metric module."""

from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.publishing.publishable import find_kind, verified_change
from routebench_dataset.release.hub import Repo, check_names
from routebench_dataset.release.retry import HubError
from routebench_dataset.release.upload import Upload
from routebench_dataset.sweeps.archive import FREED, Archive, check_run, run_uploads
from routebench_dataset.sweeps.folder import PLAN, SweepFolder


def push(
    folder: StrPath,
    repo: str,
    *,
    tag: str | None = None,
    public: bool = False,
    dry_run: bool = False,
    free_disk: bool = False,
) -> dict[str, Any]:
    """Verify a folder, and then make a repo on the Hub hold it.

    Args:
        folder: A dataset, run, sweep, model or metric; or routing or selectivity.
        repo: OWNER/NAME on the Hub.
        tag: Name the release, such as v1.0.0. A tag never moves.
        public: Allow a public repo. A new one is otherwise private.
        dry_run: Verify and list the files, with no token and no network.
        free_disk: Remove the weights of a sweep's runs once the Hub's hashes match.

    Returns:
        The kind of folder, its files and, unless this is a dry run, the commit that holds them.

    Raises:
        InputError: The folder fails its checks, the token may not write, the repo holds files that are not
            ours, or the tag already names other content.
    """
    check_names(repo, tag)
    path = Path(folder)
    summary = {"repo": repo, "tag": tag, "dry_run": dry_run}
    if (path / PLAN).is_file():
        return summary | _push_sweep(SweepFolder(path), repo, tag, public, dry_run, free_disk)
    if free_disk:
        raise InputError("--free-disk applies only to a sweep's folder.")

    kind = find_kind(path)
    # The token is checked before the slow verification, but nothing is created for a folder that fails it.
    target = None if dry_run else Repo(repo, kind, public=public)
    change = verified_change(path, kind, repo)
    summary |= {"kind": kind} | _contents(dict(change.uploads))
    if target is None:
        return summary
    target.create()
    if tag and (tagged := target.state(tag)):
        if not (
            tagged.manifest
            and tagged.manifest.files == change.manifest.files
            and tagged.holds(change.uploads)
        ):
            raise HubError(
                f"{repo} already has a {tag} with other content. A tag never moves: choose a new one."
            )
        return summary | {"commit": tagged.commit}
    commit = target.update(lambda _: change, f"Release {tag}" if tag else f"Update {change.manifest.name}")
    if tag:
        target.tag(tag, commit)
    return summary | {"commit": commit}


def _push_sweep(
    folder: SweepFolder, repo: str, tag: str | None, public: bool, dry_run: bool, free_disk: bool
) -> dict[str, Any]:
    names = [result["name"] for result in folder.results()]
    if not names:
        raise InputError(f"{folder.path} has no finished run yet.")
    uploads = {
        f"{name}/{path}": file for name in names for path, file in run_uploads(folder.path / name).items()
    }
    summary = {"kind": "sweep", "runs": len(names)} | _contents(uploads)
    if dry_run:
        for name in names:
            if not (folder.path / name / FREED).exists():
                check_run(folder.path / name)
        return summary
    archive = Archive(folder, repo, public=public, free_disk=free_disk)
    archive.check(folder.plan())
    tagged = archive.repo.state(tag) if tag else None
    if tagged and not tagged.holds(uploads):
        raise HubError(f"{repo} already has a {tag} without these runs. A tag never moves: choose a new one.")
    archive.push_all()
    commit = tagged.commit if tagged else archive.repo.update(lambda _: None, "")
    if tag and not tagged:
        archive.repo.tag(tag, commit)
    return summary | {"commit": commit}


def _contents(uploads: dict[str, Upload]) -> dict[str, Any]:
    return {"files": sorted(uploads), "bytes": sum(upload.size for upload in uploads.values())}
