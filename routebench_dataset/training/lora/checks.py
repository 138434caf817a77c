"""A few short passes before training or attribution: does the model run, and are our shortcuts exact?"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from routebench_dataset.errors import InputError
from routebench_dataset.training.lora.objective import EncodedDocument, document_losses

TRIAL_TOKENS = 8


def within_rounding(error: Tensor, size: Tensor, dtype: torch.dtype) -> bool:
    """Whether two results share half of their digits, given the norms of their difference and of one."""
    return bool(error <= size * torch.finfo(dtype).eps ** 0.5)


@contextmanager
def refusing(problem: str) -> Iterator[None]:
    """Around the first calls into a model, whose code can fail in any way under PEFT or TRL."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        mend = "a larger device" if isinstance(error, torch.OutOfMemoryError) else "another base model"
        raise InputError(f"{problem} ({type(error).__name__}: {cause}). Use {mend}.") from error


def check_backward(model: Any, document: EncodedDocument) -> None:
    """One pass there and back, which leaves no gradient behind."""
    start = EncodedDocument(document.tokens[:TRIAL_TOKENS], document.weights[:TRIAL_TOKENS])
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    torch.autograd.grad(document_losses(model, [start]).sum(), trained, allow_unused=True)


@torch.no_grad()
def padding_matters(model: Any, documents: Sequence[EncodedDocument], dtype: torch.dtype) -> bool:
    """Whether the shortest document reads otherwise beside the longest, as under a length-scaled RoPE."""
    shortest = min((document.tokens for document in documents), key=len)
    padding = [0] * (max(len(document.tokens) for document in documents) - len(shortest))
    alone, padded = (
        model(input_ids=torch.tensor([row], device=model.device), use_cache=False)
        .logits[0, : len(shortest)]
        .float()
        for row in (shortest, shortest + padding)
    )
    # Logits that are not finite are left for training to report.
    error, size = ((values.nan_to_num(0, 0, 0)).norm() for values in (padded - alone, alone))
    return not within_rounding(error, size, dtype)
