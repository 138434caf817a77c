"""A network that is wired, not trained, so that what is inside it is known."""

from functools import cache

import numpy as np
import torch
from torch import nn

from routebench_dataset.interpret.pairs import PairSplits
from routebench_dataset.interpret.study import study
from routebench_dataset.interpret.subject import Places, Subject
from tests.interpret.models import rows

# The coordinates of its state, which the instruments see only after a random rotation.
SOLVERS, ROUTE, ANSWER, WIDTH = slice(0, 4), slice(4, 8), 8, 16
WRITTEN_AT, READ_AT, LAYERS = 2, 3, 4


class Part(nn.Module):
    def __init__(self, work):
        super().__init__()
        self.work = work

    def forward(self, state, evidence):
        return self.work(state, evidence)


def nothing(state, evidence):
    return torch.zeros_like(state)


class Block(nn.Module):
    def __init__(self, attention=nothing, mlp=nothing):
        super().__init__()
        self.self_attn, self.mlp = Part(attention), Part(mlp)

    def forward(self, state, evidence):
        state = state + self.self_attn(state, evidence)
        return state + self.mlp(state, evidence)


class Planted(Subject):
    """The state starts with the four solvers' answers, and noise.

    If `written`, the attention of layer 2 adds the route. If `used`, the MLP of layer 3 answers with the
    solver that the route names; otherwise it answers with their mean.
    """

    def __init__(self, written, used):
        self.description = {"name": "planted", "weights": f"written {written}, used {used}"}
        self.axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(0))).Q

        def write_route(state, evidence):
            return written * evidence @ self.axes[ROUTE]

        def answer(state, evidence):
            own = state @ self.axes.T
            gate = (20 * used * own[..., ROUTE]).softmax(-1)
            return (gate * own[..., SOLVERS]).sum(-1, keepdim=True) * self.axes[ANSWER]

        self.blocks = nn.ModuleList([Block(), Block(attention=write_route), Block(mlp=answer), Block()])
        super().__init__(self.blocks)

    def prepare(self, rows, further):
        names = list(rows[0]["solver_predictions"])
        bank = [
            [[r["solver_predictions"][n], *r["extra_solver_predictions"][n]] for n in names] for r in rows
        ]
        bank = torch.tensor(bank).mT[:, : None if further else 1]
        # The noise follows the numbers, so that an episode in another template gets the same.
        seeds = [round(abs(row["target"]) * 1e6) for row in rows]
        noise = np.array([np.random.default_rng(seed).standard_normal(WIDTH) for seed in seeds])
        start = torch.tensor(noise).float()[:, None].repeat(1, bank.shape[1], 1)
        start[..., SOLVERS], start[..., ANSWER] = bank, 0
        start[..., ROUTE] *= 0.1
        evidence = torch.eye(4)[[names.index(row["oracle_route"]) for row in rows]][:, None].expand_as(bank)
        slots = torch.arange(bank[..., 0].numel()).view(bank.shape[:2])

        def ask(announce):
            announce(Places(slots, slots % bank.shape[1]))
            state = start @ self.axes
            for block in self.blocks:
                state = block(state, evidence)
            return (state @ self.axes[ANSWER]).double().numpy()

        return ask

    def untrained(self, seed):
        return Planted(written=False, used=False)


@cache
def planted_study(written, used):
    subject = Planted(written, used)
    figures = study(
        subject, PairSplits.deal(rows("regime_swap_tiny", 1440), 0), rows("nuisance_tiny", 96), True, 0
    )
    header = {"kind": "interpret", "format_version": 1, "model": subject.description}
    return header | {"config": "pairwise_tiny", "seed": 0} | figures
