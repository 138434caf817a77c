"""Muon for some groups of parameters and AdamW for the rest, as the one optimizer that a trainer takes.

`torch.optim.Muon` orthogonalises one matrix at a time in bfloat16, which is slow on a CPU, and refuses a
stack of experts. This one does all the matrices of a shape at once.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
ITERATIONS = 5


class MuonWithAdamW(torch.optim.AdamW):
    """A group with `"muon": True` takes Muon's steps. Its parameters are matrices, or stacks of them."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            if group.get("muon"):
                by_shape = defaultdict(list)
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        by_shape[parameter.shape].append(parameter)
                for parameters in by_shape.values():
                    self._muon_step(parameters, group["lr"], group["weight_decay"])
        return super().step(closure)

    def _muon_step(self, parameters: list[Any], rate: float, decay: float) -> None:
        directions = []
        for parameter in parameters:
            state = self.state[parameter]
            if not state:  # AdamW reloads no state that lacks a step
                state.update(step=torch.zeros(()), momentum=torch.zeros_like(parameter))
            directions.append(
                parameter.grad.lerp(state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM), MOMENTUM)
            )
            parameter.grad = None  # so that AdamW passes it by
        rows, columns = parameters[0].shape[-2:]
        for parameter, update in zip(parameters, orthogonalised(torch.stack(directions)), strict=True):
            parameter.mul_(1 - rate * decay).sub_(update, alpha=rate * max(1, rows / columns) ** 0.5)


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values brought near 1."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    a, b, c = NEWTON_SCHULZ
    x = matrices.flatten(end_dim=-3)
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.view_as(matrices)
