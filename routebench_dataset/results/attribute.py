"""The result of `attribute`. See docs/attribution.md."""

from typing import NotRequired

from routebench_dataset.formats import Tag


class AttributeResult(Tag):
    method: str
    run: str
    """As it was given."""
    out: str
    """The scores file."""
    queries: int
    documents: int
    seconds: float
    dtype: NotRequired[str]
    """The precision of the gradients, for a method that takes any."""
