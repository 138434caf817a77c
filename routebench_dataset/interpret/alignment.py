"""Edits of any site, positions and subspace, and learning that subspace by gradient descent."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.errors import InputError
from routebench_dataset.interpret.hooks import (
    Encoded,
    HookedModel,
    HookedRegressor,
    Row,
    Site,
    States,
    Trial,
    as_floats,
    hook_state,
    skipped,
)
from routebench_dataset.interpret.pairs import Quads
from routebench_dataset.interpret.probes import Subspace

# Edits in general: a site, a set of positions and a subspace.
#
# A model is run once on its episodes, and its states are kept. An edit then costs only the layers above it.

KEPT_BYTES = 1 << 29  # past this, states are worked out again whenever they are needed


class Edit(NamedTuple):
    """At each of its positions, an episode takes the coordinates that a source has at the same position."""

    site: Site
    positions: str
    subspace: Subspace[Tensor]


class Replay(Trial):
    """A trial of a numeric subject, which can be edited at any position.

    If `quick`, edits take the subject's shortcut. That is for fitting and choosing, and never for scoring.
    """

    def __init__(
        self, subject: HookedRegressor, rows: Sequence[Row], further: bool = False, quick: bool = False
    ) -> None:
        super().__init__(subject, rows, further)
        self.encoded, self._subject = cast(Encoded, self._ask), subject
        self._shortcut = self.encoded.shortcut if quick else None
        self._kept: dict[Site, Tensor] = {}

    def states(self, site: Site, episodes: Tensor) -> Tensor:
        """[episodes, length, width], unedited."""
        if not self._can_keep:
            return self._record([site], episodes)[site]
        if site not in self._kept:
            sites = {site, *self._subject.stream} - self._kept.keys()
            parts = [self._record(sites, part) for part in self.encoded.batches()]
            self._kept |= {own: torch.cat([part[own] for part in parts]) for own in sites}
        return self._kept[site][episodes]

    def edited(self, edits: Sequence[Edit], episodes: Tensor, sources: Tensor) -> Tensor:
        """The answers under several edits of one site, from one forward pass, and with their gradients.

        `episodes` and `sources` are [edits, n], and the answers are [edits, n, queries].
        """
        (site,) = {edit.site for edit in edits}
        if not self.encoded.queries[episodes].equal(self.encoded.queries[sources]):
            raise ValueError("A source must have its episode's template, or their positions do not match.")
        patched = []
        for edit, own, source in zip(edits, episodes, sources, strict=True):
            states = self.states(site, own)
            new = edit.subspace.patched(states.float(), self.states(site, source).float()).to(states)
            patched.append(new.where(self.encoded.mask(edit.positions, own)[..., None], states))
        return self._resume(site, torch.cat(patched), episodes.flatten()).view(*episodes.shape, -1)

    @torch.no_grad()
    def answers(self, edit: Edit, sources: Integers) -> Floats:
        """Of every episode, each with its own source."""
        every = torch.from_numpy(sources)
        parts = [self.edited([edit], own[None], every[own][None])[0] for own in self.encoded.batches()]
        return as_floats(torch.cat(parts))

    @torch.no_grad()
    def patch(self, site: Site, states: States) -> Floats:
        if not (self._skipped_below(site) and self._can_keep):
            return super().patch(site, states)
        answers = []
        for own in self.encoded.batches():
            hidden = self.states(site, own)
            places = self.encoded.queries[own][..., None].expand(-1, -1, hidden.shape[-1])
            given = torch.from_numpy(states)[own].to(hidden)
            answers.append(self._resume(site, hidden.scatter(1, places, given), own))
        return as_floats(torch.cat(answers))

    @cached_property
    def _can_keep(self) -> bool:
        first = self._record(self._subject.stream, torch.arange(1))
        return len(self.encoded.queries) * sum(own.nbytes for own in first.values()) <= KEPT_BYTES

    @torch.no_grad()
    def _record(self, sites: Collection[Site], episodes: Tensor) -> dict[Site, Tensor]:
        states: dict[Site, Tensor] = {}

        def keep(site: Site, hidden: Tensor) -> Tensor:
            states[site] = hidden.clone()  # the next layer may work in place
            return hidden

        with ExitStack() as hooks:
            for site in sites:
                hooks.enter_context(hook_state(self._modules[site], partial(keep, site)))
            self.encoded.answer(episodes)
        if missed := set(sites) - states.keys():
            raise skipped(min(missed))
        return states

    def _resume(self, site: Site, states: Tensor, episodes: Tensor) -> Tensor:
        if self._shortcut and site.component == "residual":
            return self._shortcut(episodes, states, site.layer)
        with _passing_through(self._skipped_below(site)), hook_state(self._modules[site], lambda _: states):
            return self.encoded.answer(episodes)

    def _skipped_below(self, site: Site) -> list[nn.Module]:
        """The layers whose work is thrown away when all the states at `site` are given."""
        if self._subject.sequential and site.component == "residual":
            return [self._modules[own] for own in self._subject.stream[: site.layer]]
        return []


def quickest_trial(subject: HookedModel, rows: Sequence[Row], further: bool) -> Trial:
    if isinstance(subject, HookedRegressor):
        return Replay(subject, rows, further)
    return Trial(subject, rows, further)


@contextmanager
def _passing_through(layers: Sequence[Any]) -> Iterator[None]:
    """Have these layers return their input. Their hooks still run."""
    replaced = [vars(layer).get("forward") for layer in layers]
    for layer in layers:
        layer.forward = lambda hidden, *_, **__: hidden
    try:
        yield
    finally:
        for layer, forward in zip(layers, replaced, strict=True):
            del layer.forward
            if forward:
                layer.forward = forward


# Learning a subspace by gradient descent, as distributed alignment search does (Geiger et al., 2024).
#
# The model stays as it is, and the patch is an orthogonal projection: it can only hand over what the source
# holds. With a source of another route, the episode should give that route's answers to its own data. With a
# source of its own route, it should answer as before.

SOURCES = 4 * ("matched", "unrelated", "matched", "same_route")  # one for each episode of a step
BETAS = (0.8, 0.99)
# Added to mean squared distances, which are 0 where two solvers agree.
GAP_FLOOR, DISTANCE_FLOOR = 1e-3, 1e-4


class Extent(NamedTuple):
    positions: str
    rank: int


class Fit(Protocol):
    def __call__(self, site: Site, extents: Sequence[Extent], steps: int) -> list[Edit]:
        """An edit of each extent, each fitted independently of the others."""


class FittingSet:
    """One model on the episodes that fit subspaces."""

    def __init__(self, subject: HookedRegressor, quads: Quads) -> None:
        self.quads, self.replay = quads, Replay(subject, quads.rows, further=True, quick=True)
        self._before = torch.from_numpy(self.replay.record(())[0]).float()
        self._bank = torch.from_numpy(quads.bank).float().mT  # [episodes, solvers, queries]
        own, other = (self._bank[range(len(quads)), quads.route[at]] for at in (slice(None), quads.partner))
        self._gap = _distance(own, other) + GAP_FLOOR
        self._route_before = _distance(self._before[:, None], self._bank).argmin(1)

    def blank(self, site: Site) -> Tensor:
        """Zeros, as many as a state has, and on its device."""
        return torch.zeros_like(self.replay.states(site, torch.arange(1))[0, 0], dtype=torch.float32)

    def mean_states(self, site: Site, positions: str) -> Tensor:
        """[parts, episodes, width]: each episode's mean over these positions.

        `all` has two parts, since one mean would drown a route that only the support or the queries hold.
        """
        parts, means = ("support", "query") if positions == "all" else (positions,), []
        for own in self.replay.encoded.batches():
            masks = torch.stack([self.replay.encoded.mask(part, own) for part in parts])[..., None]
            means.append((self.replay.states(site, own).float() * masks).sum(2) / masks.sum(2))
        return torch.cat(means, dim=1)

    def loss(self, answers: Tensor, episodes: Tensor, own_routes: Tensor, source_routes: Tensor) -> Tensor:
        """The answers should be near those wanted, and nearer to the wanted solver than to any other.

        The second term alone would reward damage, which leaves an answer equally far from every solver.
        """
        swapped, bank = own_routes != source_routes, self._bank[episodes]
        wanted = bank[range(len(bank)), source_routes].where(swapped[:, None], self._before[episodes])
        miss = (_distance(answers, wanted) / self._gap[episodes]).log1p().sum()
        nearness = -2 * (_distance(answers[:, None], bank) + DISTANCE_FLOOR).log()
        route = source_routes.where(swapped, self._route_before[episodes])
        return miss + cross_entropy(nearness, route, reduction="sum") / 2


def by_descent(fitting: FittingSet, routes: Integers, rng: np.random.Generator) -> Fit:
    """`routes` are the labels, true or shuffled. Each edit sees its own resample of the episodes."""
    labels, replay = torch.from_numpy(routes), fitting.replay
    to_source = torch.tensor([Quads.SOURCES[name] for name in SOURCES])

    def fit(site: Site, extents: Sequence[Extent], steps: int) -> list[Edit]:
        samples = torch.from_numpy(np.array([fitting.quads.resample(rng) for _ in extents]))
        spans = [
            _first_guess(fitting.mean_states(site, extent.positions)[:, own], labels[own], extent.rank)
            for extent, own in zip(extents, samples, strict=True)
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
                own, source = episodes.flatten(), sources.flatten()
                loss = fitting.loss(answers.float(), own, labels[own], labels[source])
                torch.autograd.backward(loss, inputs=spans)  # so the model's weights get no gradient
            optimizer.step()
        if not all(span.isfinite().all() for span in spans):  # it would pass for a null result
            raise InputError(f"The gradient of the model's answers at layer {site.layer} is not finite.")
        return _edits(site, extents, [span.detach() for span in spans])

    return torch.enable_grad()(fit)


def at_random(fitting: FittingSet, rng: np.random.Generator) -> Fit:
    def fit(site: Site, extents: Sequence[Extent], steps: int) -> list[Edit]:
        blank = fitting.blank(site)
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
