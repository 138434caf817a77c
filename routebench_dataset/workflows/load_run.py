"""Loading a run or a checkpoint back, from a sweep's folder or its archive."""

from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError, require
from routebench_dataset.files import StrPath, read_json
from routebench_dataset.formats import RESULT_FILE, Format
from routebench_dataset.models.checkpoint import pretrained_checkpoint, resolve_checkpoint
from routebench_dataset.models.dense import load_dense
from routebench_dataset.models.location import Location
from routebench_dataset.sweeps.archive import FREED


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
) -> tuple[Any, Any]:
    """Load a finished run's model, or one of its checkpoints.

    Args:
        source: A run's folder, a sweep's folder, or a Hub repo as `OWNER/NAME[@TAG]`.
        run: The run's name, if `source` is a sweep or its archive.
        checkpoint: A step that the run kept. 0 gives the initial adapter, and None the final one.
        base: A base model or its name, instead of the adapter's own. With a loaded one, many adapters share
            one copy of the weights.
        tokenizer: That of a loaded `base`.
        device: auto, cpu, cuda or mps.
        dtype: float32, bfloat16, or auto, which is bfloat16 on a GPU that has it.
        trust_remote_code: Run code that comes with the model.

    Returns:
        The model and its tokenizer.

    Raises:
        InputError: The run is not there or has not finished, it kept no such checkpoint, or its adapter
            does not fit the base.
    """
    require("train")
    from routebench_dataset.models.hf.adapters import load_adapted
    from routebench_dataset.training.lora.train import INITIAL

    place = Location.parse(source) / run
    if Path(source, run, FREED).is_file():
        freed = read_json(Path(source, run, FREED), Format.SWEEP)
        place = Location(freed["repo"], Path(source, run).resolve().name, freed["commit"])
    found = place.find(RESULT_FILE)
    if found is None:
        raise InputError(f"{place} is not a finished run. The names of a sweep's runs are in its sweep.json.")
    result = read_json(found, Format.RUN)
    kept = result.get("checkpoint_steps", [])
    if checkpoint is not None and checkpoint not in kept:
        raise InputError(f"{place} kept no checkpoint at step {checkpoint}. It has: {kept or 'none'}.")
    # For the final model the run itself is named: one that was pushed alone has it at its root.
    part = str(
        place if checkpoint is None else place / (f"checkpoint-{checkpoint}" if checkpoint else INITIAL)
    )
    saved = resolve_checkpoint(part)
    if saved.kind == "dense":
        dense = load_dense(saved, device=device, dtype=dtype)
        return dense, dense.tokenizer
    if isinstance(base, str | Path):
        base = pretrained_checkpoint(base)
    model, adapter = (saved, None) if base is None else (base, part)
    return load_adapted(
        model, adapter, tokenizer, device=device, dtype=dtype, trust_remote_code=trust_remote_code
    )[:2]
