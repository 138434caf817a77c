"""Loading a whole archive back from the Hub, for the benchmarks that push a sweep."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any


def load_back(repo: str, out: Path, results: Iterable[Mapping[str, Any]], model: str) -> int:
    """Load every adapter from the Hub, compare it with the one in `out`, and count the checkpoints."""
    # These read the Hub's address when they are imported, and the caller has only now set it.
    import torch
    from peft import get_peft_model_state_dict
    from safetensors.torch import load_file

    from routebench_dataset import load_run
    from routebench_dataset.formats import FINAL_MODEL
    from routebench_dataset.models.checkpoint import pretrained_checkpoint
    from routebench_dataset.models.hf.pretrained import load_pretrained

    base, tokenizer = load_pretrained(pretrained_checkpoint(model))
    checkpoints = 0
    for result in results:
        for step in (*result["checkpoint_steps"][1:], None):
            adapted, _ = load_run(repo, result["name"], step, base=base, tokenizer=tokenizer)
            folder = out / result["name"] / (FINAL_MODEL if step is None else f"checkpoint-{step}")
            loaded = get_peft_model_state_dict(adapted, save_embedding_layers=False)
            torch.testing.assert_close(
                loaded, load_file(folder / "adapter_model.safetensors"), atol=0, rtol=0
            )
            checkpoints += step is not None
    return checkpoints
