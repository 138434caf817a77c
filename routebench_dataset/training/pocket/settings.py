"""The settings of the pocket model's pre-training. The defaults made `builtin:pocket`."""

from pydantic import BaseModel, ConfigDict, Field


class PocketSettings(BaseModel):
    """What decides a pocket model, besides its seed.

    Args:
        steps: Optimizer steps, each on 63 new passages.
        test_categories: The categories on which the finished model is scored.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    steps: int = Field(default=2000, ge=1, le=1_000_000)
    test_categories: int = Field(default=100, ge=1, le=100)
