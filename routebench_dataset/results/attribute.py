"""The result of `attribute`. See docs/attribution-methods.md."""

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
