"""The options of the attribution methods. Imports no torch."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator


class MethodOptions(BaseModel):
    """Each method takes only some of these.

    Args:
        seed: Seeds the random method.
        loss: The document's: training, or log-odds, which is that of each token against all the others. It
            does not vanish on what the model has learned.
        top_tokens: Score a document by the sum of this many of its highest tokens, and keep their scores.
        damping: What ekfac adds to each matrix's eigenvalues, as a multiple of their mean.
        base: The run's base model, if that was a folder which is now elsewhere, as it is for a pushed run.
        memory: The GiB of gradients to hold at once, beside the model and one pass through it.
        batch_tokens: The most tokens in one pass through the model. A longer document goes alone.
        device: auto, cpu, cuda or mps.
        dtype: float32, on any device. bfloat16 halves the model's memory, and can change the ranking.
        trust_remote_code: Run code that comes with the model.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(default=0, ge=0)
    loss: Literal["training", "log-odds"] = "training"
    top_tokens: int | None = Field(default=None, ge=1)
    damping: float = Field(default=0.1, gt=0)
    base: str | Path | None = None
    memory: float = Field(default=8, gt=0, le=2**20)
    batch_tokens: int = Field(default=1024, ge=1)
    device: str = "auto"
    dtype: str = "float32"
    trust_remote_code: bool = False

    @field_validator("dtype")
    @classmethod
    def _auto_is_float32(cls, dtype: str) -> str:
        return "float32" if dtype == "auto" else dtype
