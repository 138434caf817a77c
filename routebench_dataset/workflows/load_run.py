"""Loading a run or a checkpoint back, from a sweep's folder or its archive."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from routebench_dataset.errors import require
from routebench_dataset.files import StrPath
from routebench_dataset.models.checkpoint import pretrained_checkpoint, resolve_checkpoint
from routebench_dataset.models.dense import load_dense
from routebench_dataset.risks import allowed_risks
from routebench_dataset.sweeps.find_run import find_run


def load_run(
    source: StrPath,
    run: str = "",
    checkpoint: int | None = None,
    *,
    base: Any = None,
    tokenizer: Any = None,
    device: str = "auto",
    dtype: str = "auto",
    trust_remote_code: bool = False,
    allow: Sequence[str] = (),
) -> tuple[Any, Any]:
    """Load a finished run's model, or one of its checkpoints.

    Args:
        source: A run's folder, a sweep's folder, or a Hub repo as `OWNER/NAME[@TAG]`.
        run: The run's name, if `source` is a sweep or its archive.
        checkpoint: A step that the run kept. 0 gives the initial adapter, and None the final one.
        base: The adapter's base model under another name, or loaded. With a loaded one, many adapters share
            one copy of the weights.
        tokenizer: That of a loaded `base`.
        device: auto, cpu, cuda or mps.
        dtype: float32, bfloat16, or auto, which is bfloat16 on a GPU that has it.
        trust_remote_code: Run code that comes with the model.
        allow: `other-base` takes a `base` that the adapter was not trained on.

    Returns:
        The model and its tokenizer.

    Raises:
        InputError: The run is not there or has not finished, it kept no such checkpoint, or its adapter
            was not trained on the base.
    """
    require("train")
    from routebench_dataset.models.hf.adapters import load_adapted

    _, part = find_run(source, run, checkpoint)
    saved = resolve_checkpoint(part)
    if saved.kind == "dense":
        dense = load_dense(saved, device=device, dtype=dtype)
        return dense, dense.tokenizer
    if isinstance(base, str | Path):
        base = pretrained_checkpoint(base)
    model, adapter = (saved, None) if base is None else (base, part)
    return load_adapted(
        model,
        adapter,
        tokenizer,
        device=device,
        dtype=dtype,
        trust_remote_code=trust_remote_code,
        allow=allowed_risks(allow),
    )[:2]
