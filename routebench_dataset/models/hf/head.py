"""Logits in float32 from a model in half precision.

bfloat16 has steps of 1/8 at a logit of 20, so a head in it makes ties, and can reverse two close choices.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

ROWS = 16_384  # of the head at a time: a whole one in float32 can take gigabytes


@contextmanager
def float32_head(model: Any) -> Iterator[None]:
    """The weights stay as they are, and whatever an adapter or the model does to the logits still happens."""
    if model.dtype not in (torch.bfloat16, torch.float16):
        yield
        return
    head, inside = model.get_output_embeddings(), ExitStack()

    def enter(head: torch.nn.Module, args: tuple[Tensor, ...]) -> None:
        inside.enter_context(torch.autocast(args[0].device.type, enabled=False))
        inside.enter_context(_Float32Products())

    with (
        inside,
        head.register_forward_pre_hook(enter),
        head.register_forward_hook(lambda *_: inside.close(), always_call=True),
    ):
        yield


class _Float32Products(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        return (_float32_linear if func is linear else func)(*args, **kwargs or {})


def _float32_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    states = input.float()
    product = torch.cat([linear(states, rows.float()) for rows in torch.split(weight, ROWS)], dim=-1)
    return product if bias is None else product + bias
