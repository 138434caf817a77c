"""Learning a subspace by gradient descent, as distributed alignment search does (Geiger et al., 2024).

The model stays as it is, and the patch is an orthogonal projection: it can only hand over what the source
holds. With a source of another route, an episode should give that route's answers to its data. With a source
of the same route, it should answer as before.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from routebench_dataset.errors import InputError
from routebench_dataset.interpret.hooks import (
    Edit,
    HookedRegressor,
    Replay,
    Site,
    Subspace,
)
from routebench_dataset.interpret.pairs import Quads
from routebench_dataset.statistics import Integers

SOURCES = 4 * ("matched", "unrelated", "matched", "same_route")  # one for each episode of a step
BETAS = (0.8, 0.99)
# Added to mean squared distances, which are 0 where two solvers agree.
GAP_FLOOR, DISTANCE_FLOOR = 1e-3, 1e-4


class Extent(NamedTuple):
    """How much of a site an edit changes."""

    positions: str
    rank: int


class Fit(Protocol):
    def __call__(self, site: Site, extents: Sequence[Extent], steps: int) -> list[Edit]:
        """An edit of each extent, each fitted independently of the others."""


class TrainSet:
    """One model on the episodes that subspaces are fitted to."""

    def __init__(self, model: HookedRegressor, quads: Quads) -> None:
        self.quads, self.replay = quads, Replay(model, quads.rows, extra_queries=True, quick=True)
        self._before = torch.from_numpy(self.replay.record(())[0]).float()
        self._bank = torch.from_numpy(quads.bank).float().mT  # [episodes, solvers, queries]
        true, other = (self._bank[range(len(quads)), quads.route[at]] for at in (slice(None), quads.partner))
        self._gap = _distance(true, other) + GAP_FLOOR
        self._route_before = _distance(self._before[:, None], self._bank).argmin(1)

    def blank(self, site: Site) -> Tensor:
        """Zeros, as many as a state has, and on its device."""
        return torch.zeros_like(self.replay.states(site, torch.arange(1))[0, 0], dtype=torch.float32)

    def mean_states(self, site: Site, positions: str) -> Tensor:
        """[groups, episodes, width]: each episode's mean over these positions.

        `all` has two groups, since one mean would drown a route that only the support or the queries hold.
        """
        groups, means = ("support", "query") if positions == "all" else (positions,), []
        for batch in self.replay.encoded.batches():
            masks = torch.stack([self.replay.encoded.mask(group, batch) for group in groups])[..., None]
            means.append((self.replay.states(site, batch).float() * masks).sum(2) / masks.sum(2))
        return torch.cat(means, dim=1)

    def loss(self, answers: Tensor, episodes: Tensor, routes: Tensor, source_routes: Tensor) -> Tensor:
        """The answers should be near those wanted, and nearer to the wanted solver than to any other.

        The second term alone would reward damage, which leaves an answer equally far from every solver.
        """
        swapped, bank = routes != source_routes, self._bank[episodes]
        wanted = bank[range(len(bank)), source_routes].where(swapped[:, None], self._before[episodes])
        miss = (_distance(answers, wanted) / self._gap[episodes]).log1p().sum()
        nearness = -2 * (_distance(answers[:, None], bank) + DISTANCE_FLOOR).log()
        route = source_routes.where(swapped, self._route_before[episodes])
        return miss + cross_entropy(nearness, route, reduction="sum") / 2


def by_descent(train: TrainSet, routes: Integers, rng: np.random.Generator) -> Fit:
    """`routes` are the labels, true or shuffled. Each edit sees a different resample of the episodes."""
    labels, replay = torch.from_numpy(routes), train.replay
    to_source = torch.tensor([Quads.SOURCES[name] for name in SOURCES])

    def fit(site: Site, extents: Sequence[Extent], steps: int) -> list[Edit]:
        samples = torch.from_numpy(np.array([train.quads.resample(rng) for _ in extents]))
        spans = [
            _first_guess(train.mean_states(site, extent.positions)[:, sample], labels[sample], extent.rank)
            for extent, sample in zip(extents, samples, strict=True)
        ]
        optimizer = torch.optim.Adam(spans, betas=BETAS)
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = min(1, 1.5 * (1 - step / steps)) / steps**0.5
            optimizer.zero_grad()
            drawn = torch.from_numpy(rng.integers(samples.shape[1], size=(len(extents), len(SOURCES))))
            for part in replay.encoded.batches(len(SOURCES), copies=len(extents)):
                episodes = samples.gather(1, drawn[:, part])
                sources = episodes ^ to_source[part]
                answers = replay.edited(_edits(site, extents, spans), episodes, sources).flatten(0, 1).cpu()
                flat = episodes.flatten()
                loss = train.loss(answers.float(), flat, labels[flat], labels[sources.flatten()])
                torch.autograd.backward(loss, inputs=spans)  # so the model's weights get no gradient
            optimizer.step()
        if not all(span.isfinite().all() for span in spans):  # it would pass for a null result
            raise InputError(f"The gradient of the model's answers at layer {site.layer} is not finite.")
        return _edits(site, extents, [span.detach() for span in spans])

    return torch.enable_grad()(fit)


def at_random(train: TrainSet, rng: np.random.Generator) -> Fit:
    """The control: random subspaces, with no training."""

    def fit(site: Site, extents: Sequence[Extent], steps: int) -> list[Edit]:
        blank = train.blank(site)
        spans = [blank.new_tensor(rng.standard_normal((len(blank), extent.rank))) for extent in extents]
        return _edits(site, extents, spans)

    return fit


def _first_guess(means: Tensor, labels: Tensor, rank: int) -> Tensor:
    """The differences between the routes' mean states, then the directions in which episodes differ most.

    From a random start, descent mostly flees to directions that hold nothing, where a patch does no damage.
    """
    device, means = means.device, means.cpu()  # Apple's GPUs have no eigh
    centres = torch.stack([means[:, labels == label].mean(1) for label in torch.unique(labels)], dim=1)
    differences = (centres[:, 1:] - centres[:, :1]).flatten(0, 1)
    principal = torch.linalg.eigh(means[0].T.cov()).eigenvectors.flip(1)
    guess: Tensor = torch.linalg.qr(torch.cat([differences.T, principal], dim=1)[:, :rank]).Q
    # With entries of about 1, a learning rate is an angle at any width.
    return guess.mul(len(guess) ** 0.5).to(device).requires_grad_()


def _edits(site: Site, extents: Sequence[Extent], spans: Sequence[Tensor]) -> list[Edit]:
    bases = [torch.linalg.qr(span.cpu()).Q.to(span.device) for span in spans]
    return [
        Edit(site, extent.positions, Subspace(basis, basis.T))
        for extent, basis in zip(extents, bases, strict=True)
    ]


def _distance(one: Tensor, other: Tensor) -> Tensor:
    return (one - other).square().mean(-1)
