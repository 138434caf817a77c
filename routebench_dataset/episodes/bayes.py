"""The Bayesian reference: it knows the generator's laws, and averages over the regimes that x allows.

A linear regime is first taken to be Gaussian. That gives the evidence for every set of non-zero weights or of
outliers in closed form, and says where to start the chains that sample from the true laws. `local` needs
only sums over a grid. An episode's answer depends on its own numbers alone.
"""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from math import comb, lgamma, log, pi
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy.special import logsumexp, softmax

from routebench_dataset.episodes import regimes
from routebench_dataset.episodes.annealing import anneal, subset_gains
from routebench_dataset.episodes.registry import CONTRASTS, REGIMES
from routebench_dataset.episodes.settings import Settings
from routebench_dataset.errors import InputError
from routebench_dataset.statistics import Floats, Integers, Mask

CHAINS, SWEEPS = 48, 64
HOPELESS = 12
"""A regime whose Gaussian log evidence trails by more than this is not sampled."""
MAX_SUBSETS = 200_000
OUTLIER_VARIANCE = 13 / 3
SCALE_STEP = 0.04
SCALES = np.exp(np.arange(-2, 2, SCALE_STEP))
"""The grid for what y was multiplied by, in `local`."""
ANGLES = (np.arange(48) + 0.5) * pi / 48
"""The grid for the angle between a cluster's slope and its two points."""
PAIRINGS, UNLIKELY = 64, 12
"""At most so many ways to pair the points are kept, each within so much of the best log probability."""


class Posterior(NamedTuple):
    log_evidence: Floats  # [episodes, regimes]
    predictions: Floats  # [episodes, regimes, queries]: the posterior mean under each

    @property
    def probabilities(self) -> Floats:
        """Of each regime, if all were equally likely beforehand."""
        return np.asarray(softmax(self.log_evidence, axis=1))

    @property
    def average(self) -> Floats:
        return np.asarray(np.vecmat(self.probabilities, self.predictions))

    @property
    def likeliest(self) -> Floats:
        return np.asarray(
            self.predictions[np.arange(len(self.predictions)), self.log_evidence.argmax(axis=1)]
        )


def check_applies(settings: Settings, shots: int) -> None:
    """Refuse episodes whose laws the reference does not know."""
    known = {*Settings().contrasts, "four_way"}
    counts = (settings.dimensions, settings.nonzeros), (shots, settings.outliers)
    problems = {
        "a contrast is not built in": not known.issuperset(settings.contrasts),
        "y is not normalised": not settings.normalise,
        "the noise is below 0.02": settings.noise < 0.02,
        "the shots are an odd number": shots % 2,
        f"there are over {MAX_SUBSETS:,} sets of non-zero weights or of outliers to try": any(
            sum(comb(size, k) for k in range(low, high + 1)) > MAX_SUBSETS for size, (low, high) in counts
        ),
    }
    if found := [problem for problem, holds in problems.items() if holds]:
        raise InputError(f"The Bayesian reference does not apply here: {found[0]}.")


def candidates(contrast: str, settings: Settings) -> list[str]:
    """The regimes of every contrast with this one's law of x, since nothing else tells contrasts apart."""

    def law(name: str) -> object:
        full_rank = (
            CONTRASTS[name].inputs is regimes.subspace
            and regimes.subspace_rank(settings) == settings.dimensions
        )
        return regimes.isotropic if full_rank else CONTRASTS[name].inputs

    alike = [name for name in settings.contrasts if law(name) is law(contrast)]
    return [regime for name in alike for regime in CONTRASTS[name].regimes]


def posterior(
    x: Floats,
    y: Floats,
    queries: Floats,
    contrast: str,
    names: Sequence[str],
    settings: Settings,
    *,
    chains: int = CHAINS,
    hopeless: float = HOPELESS,
    workers: int = 1,
) -> Posterior:
    """The evidence for each of the regimes `names`, and its predictions, for a batch of one contrast.

    With no `chains`, the linear regimes keep their Gaussian evidence, and predict nothing. That is quick.
    """
    check_applies(settings, x.shape[1])
    rules, shots = [REGIMES[name].rule for name in names], x.shape[1]

    def of_episode(k: int) -> tuple[Floats, Floats]:
        points = np.vstack([x[k], queries[k]])
        if CONTRASTS[contrast].inputs is regimes.subspace:
            points = _in_subspace(points, shots, regimes.subspace_rank(settings))
        rng = np.random.default_rng(zlib.crc32(y[k].tobytes()))
        support, asked = points[:shots], points[shots:]
        linear = {
            rule: LinearRegime(support, y[k], rule is regimes.sparse, rule is regimes.heavy_tail, settings)
            for rule in dict.fromkeys(rules)
            if rule is not regimes.local
        }
        found = {rule: (regime.log_evidence, np.zeros(len(asked))) for rule, regime in linear.items()}
        best = -np.inf
        if regimes.local in rules:
            best, _ = found[regimes.local] = _local(support, y[k], asked, settings)
        # The likeliest first, so that the rest are judged against evidence under the true laws.
        for rule, regime in sorted(linear.items(), key=lambda item: -item[1].log_evidence):
            if chains and regime.log_evidence > best - hopeless:
                evidence, weights = regime.sample(chains, rng)
                found[rule], best = (evidence, asked @ weights), max(best, evidence)
        return np.array([found[rule][0] for rule in rules]), np.array([found[rule][1] for rule in rules])

    with ThreadPoolExecutor(workers) as pool:
        return Posterior(*map(np.array, zip(*pool.map(of_episode, range(len(x))), strict=True)))


def _in_subspace(points: Floats, shots: int, rank: int) -> Floats:
    """Coordinates with unit variance. Where the support spans less than the rank, the rest are 0."""
    axes = np.linalg.svd(points[:shots], full_matrices=False).Vh[:rank]
    axes *= np.sign(axes[:, :1])  # LAPACK's signs differ from one build to the next
    return np.pad(points @ axes.T * (rank / points.shape[1]) ** 0.5, ((0, 0), (0, rank - len(axes))))


@cache
def _subsets(size: int, count: int) -> Integers:
    return np.array(list(combinations(range(size), count)), dtype=np.int64)


@dataclass
class LinearRegime:
    """One episode under `sparse`, `heavy_tail` or `dense`. A hypothesis is a set of columns or outliers."""

    x: Floats
    y: Floats
    sparse: bool
    heavy: bool
    settings: Settings

    def __post_init__(self) -> None:
        x, y, (shots, dimensions) = self.x, self.y, self.x.shape
        self.variance = self.settings.noise**2 * (3 * regimes.TAIL_SCALE**2 if self.heavy else 1)
        kernel = self.variance * np.eye(shots) + (0 if self.sparse else x @ x.T / dimensions)
        inverse, log_det = np.linalg.inv(kernel), np.linalg.slogdet(kernel).logabsdet
        # A hypothesis adds some columns of `added` to the kernel, each with a variance.
        added = x if self.sparse else np.eye(shots)
        low, high = (
            self.settings.nonzeros if self.sparse else self.settings.outliers if self.heavy else (0, 0)
        )
        gram, moments = added.T @ inverse @ added, y @ inverse @ added
        self.hypotheses = [_subsets(len(gram), count) for count in range(low, high + 1)]
        self.log_priors = [-log(len(self.hypotheses) * len(subsets)) for subsets in self.hypotheses]
        log_weights = []
        for subsets, log_prior in zip(self.hypotheses, self.log_priors, strict=True):
            variance = 1 / subsets.shape[1] if self.sparse else OUTLIER_VARIANCE
            log_dets, gains = subset_gains(gram + np.eye(len(gram)) / variance, moments, subsets)
            log_dets += log_det + subsets.shape[1] * log(variance)
            # The Gaussian density of y, integrated over its scale.
            log_weights.append(log_prior - log_dets / 2 - shots / 2 * np.log(pi * (y @ inverse @ y - gains)))
        joined = np.concatenate(log_weights) + lgamma(shots / 2) - log(2)
        relative = np.exp(joined - joined.max())
        self.shares, self.log_evidence = relative / relative.sum(), float(joined.max() + log(relative.sum()))

    def sample(self, chains: int, rng: Generator) -> tuple[float, Floats]:
        """The log evidence and the posterior mean of the weights, under the true laws."""
        # Many hypotheses need many chains. Many weights between hard bounds need long ones.
        chains, sweeps = (2 * chains, SWEEPS // 4) if self.sparse or self.heavy else (chains, SWEEPS)
        drawn = np.searchsorted(self.shares.cumsum(), (np.arange(chains) + rng.random()) / chains)
        starts = np.cumsum([0, *map(len, self.hypotheses)])
        log_weights, means = [], []
        for index, repeats in zip(
            *np.unique(drawn.clip(max=starts[-1] - 1), return_counts=True), strict=True
        ):
            size = np.searchsorted(starts, index, side="right") - 1
            subset = self.hypotheses[size][index - starts[size]]
            columns = subset if self.sparse else np.arange(self.x.shape[1])
            outliers = np.zeros(len(self.y), dtype=bool)
            outliers[subset[: len(subset) * self.heavy]] = True
            x = self.x.take(columns, axis=1)
            mean, axes = self._gaussian(x, outliers)
            directions = np.eye(len(axes)) if self.sparse or self.heavy else _directions(x @ axes.T)
            start = x, self.y, mean, axes, directions, outliers
            offset = self.log_priors[size] - log(self.shares[index]) + np.log(axes.diagonal()).sum()
            laws = self.sparse, self.heavy, self.settings.noise
            ends = [anneal(*start, *laws, sweeps, rng) for _ in range(repeats)]
            logs, averages = (np.array(part) for part in zip(*ends, strict=True))
            log_weights.append(np.logaddexp.reduce(logs) + offset)
            # A dense chain has forgotten its start by then, so weighing those would only add noise.
            shares = np.exp(logs - logs.max()) if self.sparse or self.heavy else None
            means.append(np.bincount(columns, np.average(averages, 0, shares), self.x.shape[1]))
        weights = softmax(log_weights) @ np.array(means)
        if not self.sparse:  # by symmetry, the mean has nothing in a direction that x does not reach
            weights = np.linalg.lstsq(self.x, self.x @ weights)[0]
        return float(logsumexp(log_weights) - log(chains)), weights

    def _gaussian(self, x: Floats, outliers: Mask) -> tuple[Floats, Floats]:
        """A hypothesis's Gaussian posterior: its mean, and a row for each of its axes."""
        precisions = 1 / (self.variance + OUTLIER_VARIANCE * outliers)
        covariance = np.linalg.inv(x.T * precisions @ x + x.shape[1] * np.eye(x.shape[1]))
        mean = covariance @ (self.y * precisions @ x)
        scale = self.y * precisions @ (self.y - x @ mean) / len(x)
        return mean, np.ascontiguousarray(np.linalg.cholesky(scale * covariance).T)


def _directions(effects: Floats) -> Floats:
    """Where a chain moves. A move that changes mostly one residual can go far before it meets a bound."""
    unseen = np.linalg.qr(effects.T, mode="complete").Q.T[len(effects) :]
    return np.vstack([effects / np.linalg.norm(effects, axis=1, keepdims=True).clip(min=1e-12), unseen])


def _local(x: Floats, y: Floats, queries: Floats, settings: Settings) -> tuple[float, Floats]:
    """The log evidence and the predictions. A pair's mean y shows its level, and their difference its slope.

    Only the mean is taken to be Gaussian: the level, which is, makes up nearly all of its variance.
    """
    spread, dimensions = settings.cluster_spread**2, x.shape[1]
    pairs, pairings, log_pairings = _pairings(x, spread)
    first, second = pairs.T
    centres, apart = (x[first] + x[second]) / 2, x[first] - x[second]
    distances = np.linalg.norm(apart, axis=1).clip(min=1e-9)
    means, differences = (y[first] + y[second]) / 2, y[first] - y[second]

    level, variance = 1 - spread / 2, 1 - spread / 2 + settings.noise**2 / 2
    along, density = np.cos(ANGLES), np.sin(ANGLES) ** (dimensions - 2)
    width = 2 * 3**0.5 * settings.noise  # the difference of two uniform noises is triangular
    rest = differences[:, None, None] / SCALES[:, None] - distances[:, None, None] * along
    joint = (1 - np.abs(rest) / width).clip(min=1e-12) * (density / density.sum() / width)
    marginal = joint.sum(axis=2)  # [pairs, scales]
    slopes = SCALES * (joint @ along) / marginal
    log_pairs = np.log(marginal / (2 * pi * variance) ** 0.5 / SCALES**2)
    log_pairs -= (means[:, None] / SCALES) ** 2 / (2 * variance)
    log_joint = log_pairings[:, None] + pairings @ log_pairs + log(SCALE_STEP)
    log_evidence = float(logsumexp(log_joint))
    weights = np.exp(log_joint - log_evidence)  # [pairings, scales]

    offsets = queries[:, None] - centres
    closeness = -np.sum((offsets + centres * spread / (2 - spread)) ** 2, axis=2) / (3 * spread)
    joins = softmax(np.where(pairings[:, None] > 0, closeness, -np.inf), axis=2)  # [pairings, queries, pairs]
    levels = weights.sum(axis=1)[:, None, None] * means * level / variance
    rises = (weights @ slopes.T)[:, None] * np.vecdot(offsets, apart / distances[:, None])
    return log_evidence, np.sum(joins * (levels + rises), axis=(0, 2))


def _pairings(x: Floats, spread: float) -> tuple[Integers, Floats, Floats]:
    """The likely pairs of points, which of them each pairing holds, and its log probability given x."""
    # Up to a constant that all pairings share, two points' log density if they have one centre.
    affinity = -np.sum((x[:, None] - x) ** 2, axis=2) * (1 / (4 * spread) - 1 / (4 * (2 - spread)))
    np.fill_diagonal(affinity, -np.inf)
    # Against each point's nearest, so that pairings which have placed other points can be compared.
    nearest = affinity.max(axis=1) / 2
    affinity -= nearest[:, None] + nearest
    beam: list[tuple[float, tuple[tuple[int, int], ...], list[int]]]
    beam = [(0.0, (), np.argsort(nearest, kind="stable").tolist())]
    for _ in range(len(x) // 2):
        grown = [
            (score + affinity[free[0], other], made, free, other)
            for score, made, free in beam
            for other in free[1:]
        ]
        grown.sort(key=lambda entry: -entry[0])
        beam = [
            (score, (*made, (free[0], other)), [point for point in free[1:] if point != other])
            for score, made, free, other in grown[:PAIRINGS]
            if score > grown[0][0] - UNLIKELY
        ]
    pairs = sorted({pair for _, made, _ in beam for pair in made})
    scores = np.array([score for score, _, _ in beam])
    held = np.array([[pair in made for pair in pairs] for _, made, _ in beam], dtype=float)
    return np.array(pairs), held, scores - logsumexp(scores)
