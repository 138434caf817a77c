"""The options of the attribution methods. Imports no torch."""

from pydantic import BaseModel, ConfigDict, Field

GRADIENT_OPTIONS = ("memory", "batch_tokens", "device", "dtype", "trust_remote_code")


class MethodOptions(BaseModel):
    """Each method takes only some of these.

    Args:
        seed: Seeds the random method.
        memory: The GiB of gradients to hold at once, beside the model and one pass through it.
        batch_tokens: The most tokens in one pass through the model. A longer document goes alone.
        device: auto, cpu, cuda or mps.
        dtype: float32, bfloat16, or auto, which is bfloat16 on a GPU that has it.
        trust_remote_code: Run code that comes with the model.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    seed: int = Field(default=0, ge=0)
    memory: float = Field(default=8, gt=0, le=2**20)
    batch_tokens: int = Field(default=1024, ge=1)
    device: str = "auto"
    dtype: str = "auto"
    trust_remote_code: bool = False
