"""The result of `export`. See docs/export.md."""

from typing import TypedDict

from routebench_dataset.formats import Tag


class LogitCheck(TypedDict):
    """The largest changes in any logit, over one short text, computed in float32."""

    export_difference: float
    """Between the export, as read back from disk, and the run."""
    adapter_effect: float
    """Between the run and its base model, for scale."""


class ExportResult(Tag, LogitCheck):
    folder: str
    format: str
    run: str
    key: str
    step: int
    base: str
    dtype: str
    """That of the exported weights."""
    files: list[str]
    bytes: int
