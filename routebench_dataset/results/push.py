"""The result of `push`."""

from typing import NotRequired, TypedDict

from routebench_dataset.formats import Tag


class Published(TypedDict):
    kind: str
    """What the folder is: a dataset, model, metric, space or sweep."""
    files: list[str]
    bytes: int
    left_out: NotRequired[list[str]]
    """What else a model's folder holds, if anything."""
    runs: NotRequired[int]
    """In a sweep."""
    commit: NotRequired[str]
    """The one that holds the files, unless this is a dry run."""


class PushResult(Tag, Published):
    """Unlike other results, its `kind` is that of the folder, as it was before results had tags."""

    repo: str
    tag: str | None
    dry_run: bool
