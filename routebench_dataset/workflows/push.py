"""`routebench push`: publish a dataset, a model, a sweep or a metric module."""

from pathlib import Path

from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.publishing.publish import publish_folder, publish_sweep
from routebench_dataset.release.hub import check_names
from routebench_dataset.results.push import PushResult
from routebench_dataset.sweeps.folder import PLAN, SweepFolder


def push(
    folder: StrPath,
    repo: str,
    *,
    tag: str | None = None,
    public: bool = False,
    dry_run: bool = False,
    free_disk: bool = False,
    overwrite: bool = False,
) -> PushResult:
    """Verify a folder, and then make a repo on the Hub hold it.

    Args:
        folder: A dataset, run, sweep, model or metric; or routing, selectivity or attribution.
        repo: OWNER/NAME on the Hub.
        tag: Name the release, such as v1.0.0. A tag never moves.
        public: Allow a public repo. A new one is otherwise private.
        dry_run: Verify and list the files, with no token and no network.
        free_disk: Remove the weights of a sweep's runs once the Hub's hashes match.
        overwrite: Replace what the repo holds: another model, an untagged release, or edits made there.

    Returns:
        The kind of folder, its files and, unless this is a dry run, the commit that holds them.

    Raises:
        InputError: The folder fails its checks, the token may not write, something in the repo would be lost,
            or the tag already names other content.
    """
    check_names(repo, tag)
    path = Path(folder)
    if (path / PLAN).is_file():
        published = publish_sweep(SweepFolder(path), repo, tag, public, dry_run, free_disk, overwrite)
    elif free_disk:
        raise InputError("--free-disk applies only to a sweep's folder.")
    else:
        published = publish_folder(path, repo, tag, public, dry_run, overwrite)
    return {**Format.PUSH.tag, "repo": repo, "tag": tag, "dry_run": dry_run, **published}
