"""The result of `attribute`. See docs/attribution.md."""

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
