"""A network that is wired, not trained, so that what is inside it is known."""

from functools import cache

import numpy as np
import torch
from torch import nn

from routebench_dataset.formats import Format
from routebench_dataset.interpret.backends import sites_of
from routebench_dataset.interpret.hooks import Encoded, HookedRegressor
from routebench_dataset.interpret.learned import learned_study, with_learned
from routebench_dataset.interpret.pairs import PairSplits
from routebench_dataset.interpret.run import STEPS
from routebench_dataset.interpret.study import study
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


class Planted(HookedRegressor):
    """The state starts with the four solvers' answers, and noise.

    If `written`, the attention of layer 2 adds the route. If `used`, the MLP of layer 3 answers with the
    solver that the route names; otherwise it answers with their mean. If `at_support`, the route is written
    at a position before the queries, and the attention of layer 3 fetches it from there.
    """

    sequential = True

    def __init__(self, written, used, at_support=False):
        self.description = {"name": "planted", "weights": f"written {written}, used {used}"}
        self.axes = torch.linalg.qr(torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(0))).Q
        self.support = int(at_support)

        def write_route(state, evidence):
            return written * evidence @ self.axes[ROUTE]

        def fetch_route(state, evidence):
            return at_support * (state[:, :1] @ self.axes[ROUTE].T @ self.axes[ROUTE]).expand_as(state)

        def answer(state, evidence):
            plain = state @ self.axes.T
            gate = (20 * used * plain[..., ROUTE]).softmax(-1)
            return (gate * plain[..., SOLVERS]).sum(-1, keepdim=True) * self.axes[ANSWER]

        self.blocks = [Block(), Block(attention=write_route), Block(fetch_route, answer), Block()]
        super().__init__(sites_of(self.blocks))

    def prepare(self, rows, extra_queries):
        names = list(rows[0]["solver_predictions"])
        bank = [
            [[r["solver_predictions"][n], *r["extra_solver_predictions"][n]] for n in names] for r in rows
        ]
        bank = torch.tensor(bank).mT[:, : None if extra_queries else 1]
        # The noise follows the numbers, so that an episode in another template gets the same.
        seeds = [round(abs(row["target"]) * 1e6) for row in rows]
        noise = np.array([np.random.default_rng(seed).standard_normal(WIDTH) for seed in seeds])
        places = torch.arange(self.support + bank.shape[1]).expand(len(rows), -1)
        start = torch.tensor(noise).float()[:, None].repeat(1, places.shape[1], 1)
        start[:, self.support :, SOLVERS], start[..., ANSWER] = bank, 0
        start[..., ROUTE] *= 0.1
        evidence = torch.eye(4)[[names.index(row["oracle_route"]) for row in rows]][:, None]
        evidence = evidence * (places < (self.support or places.shape[1]))[..., None]

        def answer(episodes):
            state = start[episodes] @ self.axes
            for block in self.blocks:
                state = block(state, evidence[episodes])
            return state[:, self.support :] @ self.axes[ANSWER]

        return Encoded(answer, places[:, self.support :], places < self.support)

    def untrained(self, seed):
        return Planted(written=False, used=False, at_support=bool(self.support))


@cache
def planted_study(written, used):
    hooked, splits = Planted(written, used), PairSplits.from_rows(rows("regime_swap_tiny", 1440), 0)
    metrics = study(hooked, splits, rows("nuisance_tiny", 96), extra_queries=True, seed=0, fits=2)
    header = {**Format.INTERPRET.tag, "model": hooked.description}
    return header | {"config": "pairwise_tiny", "seed": 0} | metrics


@cache
def planted_learning(written, used, at_support=False):
    """`planted_study`, with the learned patch in one contrast."""
    swaps = [row for row in rows("regime_swap_tiny", 1440) if row["contrast"] == "clean_heavy"]
    hooked, splits = Planted(written, used, at_support), PairSplits.from_rows(swaps, 0)
    return with_learned(planted_study(written, used), learned_study(hooked, splits, 0, fits=2, steps=STEPS))
