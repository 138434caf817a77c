"""Linear probes on the state at the query, and the route subspace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import orth
from scipy.stats import rankdata
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import Ridge
from torch import Tensor

from routebench_dataset.episodes.arrays import Floats, Integers
from routebench_dataset.interpret.hooks import Site, States
from routebench_dataset.interpret.pairs import Pairs, PairSplits
from routebench_dataset.interpret.results import ComponentProbe, ContrastProbe, ProbeCurve, TargetProbe
from routebench_dataset.statistics import Bootstrap, ratio

# The route subspace: the span of the differences between the regimes' mean states, within each contrast.
#
# The projection onto it is orthogonal once the states are whitened, as in LEACE (Belrose et al., 2023). A plain
# projection would also carry over whatever else varies much along those directions, the answer above all.

Array = TypeVar("Array", States, Tensor)

FLOOR = 1e-6  # of the largest variance, so that a direction which never varies is not blown up


@dataclass(frozen=True)
class Subspace(Generic[Array]):
    read: Array  # [width, rank]: from a state to its coordinates
    write: Array  # [rank, width]: from coordinates back to a state

    def patched(self, states: Array, sources: Array) -> Array:
        """`states`, with the coordinates of `sources`."""
        patched: Array = (sources - states) @ self.read @ self.write
        patched += states
        return patched


@dataclass(frozen=True)
class Geometry:
    """What the fitting episodes show about one site."""

    means: dict[str, Floats]  # by stratum
    route: Subspace[States]
    random: Subspace[States]  # of the same rank

    @classmethod
    def fit(cls, pairs: Pairs, states: States, rng: np.random.Generator) -> Self:
        x = states[:, 0].astype(np.float64)
        means = _adjusted_means(pairs, x)
        differences = []
        for contrast in np.unique(pairs.contrast):
            first, *others = np.unique(pairs.stratum[pairs.contrast == contrast])
            differences += [means[other] - means[first] for other in others]
        variances, axes = np.linalg.eigh(ledoit_wolf(x)[0])
        spread = np.sqrt(variances.clip(min=FLOOR * variances.max() or 1))
        whiten, colour = axes / spread, (axes * spread).T
        whitened = np.array(differences) @ whiten
        # At a site that never varies, the differences are rounding error.
        basis = orth(whitened[np.linalg.norm(whitened, axis=1) > FLOOR].T)
        random = np.linalg.qr(rng.standard_normal(basis.shape)).Q

        def spanned_by(own: Floats) -> Subspace[States]:
            return Subspace((whiten @ own).astype(np.float32), (own.T @ colour).astype(np.float32))

        return cls(means, spanned_by(basis), spanned_by(random))

    def directions(self, pairs: Pairs) -> dict[str, States]:
        """For each episode, the step from its regime's mean to its partner's, and a random one as long."""
        own = np.array([self.means[name] for name in pairs.stratum.tolist()])
        steps = (own[pairs.partner] - own)[:, None]
        random = steps @ self.route.read @ self.random.write
        return {"route": steps.astype(np.float32), "random": random.astype(np.float32)}


def _adjusted_means(pairs: Pairs, x: Floats) -> dict[str, Floats]:
    """Each regime's mean state, with the target, the solvers' answers and the support's slopes held fixed.

    Two samples differ in those by chance, and by more than two solvers do. Left in, that difference would
    become part of the route direction, and every patch would move the answer.
    """
    names = np.unique(pairs.stratum)
    slopes = [np.array(row["support_y"]) @ np.array(row["support_x"]) for row in pairs.rows]
    held = np.column_stack([pairs.target, pairs.bank[:, 0], slopes])
    design = np.column_stack([pairs.stratum[:, None] == names, held - held.mean(axis=0)])
    return dict(zip(names.tolist(), np.linalg.lstsq(design, x)[0], strict=False))


# Linear probes on the state at the prompt's query.
#
# A probe is fitted within one contrast, since x alone tells the contrasts apart. It is ridge regression on
# one-hot labels, so that one decomposition serves every target. Its penalty and its peak layer are picked on
# the `choose` episodes: the best of many layers on the scored ones would beat chance even on permuted labels.

Labels = NDArray[np.bool_]  # [episodes, classes]

PENALTIES = (1e-4, 1e-2, 1.0)  # for each episode, on standardised states
THRESHOLD = 0.75
ID_BUCKETS = 4


@dataclass(frozen=True)
class Probe:
    weights: Floats  # [width, classes]
    offset: Floats

    def __call__(self, states: States) -> Floats:
        # Rounded, so that states which differ only by float32 error tie, as equal states do.
        scores: Floats = (states[:, 0] @ self.weights + self.offset).round(6)
        return scores


def probe_labels(pairs: Pairs, answers: Floats, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
    """The route and the answer, and the four controls."""
    permuted, wide = pairs.route.copy(), np.zeros(len(pairs), dtype=bool)
    bucket = np.zeros_like(pairs.route)
    margin = np.nan_to_num(pairs.margin(answers))
    for contrast in np.unique(pairs.contrast):
        own = np.flatnonzero(pairs.contrast == contrast)
        permuted[own] = rng.permutation(pairs.route[own])
        bucket[own] = np.arange(len(own)) // 2 * ID_BUCKETS // (len(own) // 2)
        wide[own] = margin[own] > np.median(margin[own])
    labels = {"route": pairs.route, "answer": pairs.target > 0, "permuted": permuted}
    return labels | {"template": pairs.template, "episode_id": bucket, "margin": wide}


class Probes:
    """A probe for each target, contrast and site. `labels` and `states` have an entry for each part."""

    def __init__(
        self,
        parts: PairSplits,
        labels: Sequence[Mapping[str, NDArray[Any]]],
        states: Sequence[Mapping[Site, States]],
    ) -> None:
        self._bootstrap, self._states = parts.scored.bootstrap, states[2]
        self._components = dict.fromkeys(site.component for site in states[0])
        self._layers = range(1, max(site.layer for site in states[0]) + 1)
        self._probes: dict[tuple[str, str, Site], Probe] = {}
        self._labels: dict[tuple[str, str], Labels] = {}
        self._rows: dict[str, Integers] = {}
        self._choice_auc: dict[tuple[str, str, Site], float] = {}
        for contrast in dict.fromkeys(parts.fit.contrast.tolist()):
            rows = [np.flatnonzero(part.contrast == contrast) for part in parts]
            self._rows[contrast] = rows[2]
            fit, choose = {}, {}
            for target in labels[0]:
                classes = np.unique(labels[0][target][rows[0]])
                fit[target], choose[target], self._labels[target, contrast] = (
                    own[target][at, None] == classes for own, at in zip(labels, rows, strict=True)
                )
            for site in states[0]:
                held = states[1][site][rows[1]]
                for target, probe in _fit(states[0][site][rows[0]], fit, held, choose).items():
                    self._probes[target, contrast, site] = probe
                    self._choice_auc[target, contrast, site] = auc(probe(held), choose[target])

    def figures(self, target: str) -> TargetProbe[Floats]:
        """The residual stream's figures, with those of every component under `components`."""
        components = {component: self._component(target, component) for component in self._components}
        residual = components.pop("residual")
        return {**residual, "components": components}

    def peak(self, component: str) -> Site:
        """The site of a component where the route is easiest to read, over all contrasts."""
        return self._best("route", component, list(self._rows))

    def route_auc(self, site: Site, among: NDArray[np.bool_] | None = None) -> Floats:
        """The mean over contrasts, in the scored episodes or those `among` them, and in each resample."""
        return _mean([self._resampled("route", contrast, site, among) for contrast in self._rows])

    def named_routes(self, site: Site, pairs: Pairs, states: States) -> Integers:
        """Which of its contrast's routes the probe reads in each of these other episodes."""
        named = np.zeros(len(pairs), dtype=np.int64)
        for contrast in self._rows:
            own = pairs.contrast == contrast
            named[own] = self._probes["route", contrast, site](states[own]).argmax(axis=1)
        return named

    def _component(self, target: str, component: str) -> ComponentProbe[Floats]:
        contrasts: dict[str, ContrastProbe[Floats]] = {}
        curves = []
        for contrast, rows in self._rows.items():
            curve = [
                auc(
                    self._probes[target, contrast, site](self._states[site][rows]),
                    self._labels[target, contrast],
                )
                for site in (Site(component, layer) for layer in self._layers)
            ]
            peak = self._best(target, component, [contrast])
            peak_auc = self._resampled(target, contrast, peak)
            contrasts[contrast] = {**_curve(peak_auc, curve), "peak_layer": peak.layer}
            curves.append(np.array(curve))
        peak_auc = _mean([own["peak_auc"] for own in contrasts.values()])
        return {**_curve(peak_auc, _mean(curves).tolist()), "per_contrast": contrasts}

    def _best(self, target: str, component: str, contrasts: Sequence[str]) -> Site:
        def merit(site: Site) -> float:
            return float(np.nansum([self._choice_auc[target, contrast, site] for contrast in contrasts]))

        return max((Site(component, layer) for layer in self._layers), key=merit)

    def _resampled(
        self, target: str, contrast: str, site: Site, among: NDArray[np.bool_] | None = None
    ) -> Floats:
        rows, labels = self._rows[contrast], self._labels[target, contrast]
        if among is not None:
            rows, labels = rows[among[rows]], labels[among[rows]]
        scores = self._probes[target, contrast, site](self._states[site][rows])
        return resampled_auc(scores, labels, rows, self._bootstrap)


def auc(scores: Floats, labels: Labels) -> float:
    """The mean over classes of one against the rest. NaN if only one class occurs."""
    inside = labels.sum(axis=0).astype(float)
    wins = (rankdata(scores, axis=0) * labels).sum(axis=0) - inside * (inside + 1) / 2
    return float(_mean(list(ratio(wins, inside * (len(labels) - inside)))))


def resampled_auc(scores: Floats, labels: Labels, rows: Integers, bootstrap: Bootstrap) -> Floats:
    """`auc`, then its value in each resample to first order, from each episode's placement (as DeLong's)."""
    classes = [np.nan * bootstrap.mean(rows, np.zeros(len(rows)))]  # the result if no class is usable
    for score, inside in zip(scores.T, labels.T, strict=True):
        if inside.any() and not inside.all():
            ranks = rankdata(score)
            beaten = [(ranks[side] - rankdata(score[side])) / (~side).sum() for side in (inside, ~inside)]
            wins, losses = bootstrap.mean(rows[inside], beaten[0]), bootstrap.mean(rows[~inside], beaten[1])
            classes.append((wins - (losses - losses[0])).clip(0, 1))
    return bootstrap.smoothed(_mean(classes), len(rows))


def _fit(
    states: States, labels: Mapping[str, Labels], held: States, held_labels: Mapping[str, Labels]
) -> dict[str, Probe]:
    x = states[:, 0].astype(np.float64)
    mean, spread = x.mean(axis=0), x.std(axis=0)
    scale = np.where(spread > 1e-6 * np.abs(x).max(), spread, np.inf)  # a constant unit gets no weight
    y = np.hstack(list(labels.values())).astype(np.float64)
    ridge = Ridge(alpha=len(x) * np.repeat(PENALTIES, y.shape[1]), solver="svd")
    ridge.fit((x - mean) / scale, np.tile(y, len(PENALTIES)))
    weights = ridge.coef_.T / scale[:, None]
    offset = ridge.intercept_ - mean @ weights

    def error(target: str) -> Callable[[Probe], float]:
        return lambda probe: float(np.sum((probe(held) - held_labels[target]) ** 2))

    probes, start = {}, 0
    for target, own in labels.items():
        columns = [slice(at, at + own.shape[1]) for at in range(start, len(offset), y.shape[1])]
        probes[target] = min((Probe(weights[:, at], offset[at]) for at in columns), key=error(target))
        start += own.shape[1]
    return probes


def _curve(peak_auc: Floats, values: Sequence[float]) -> ProbeCurve[Floats]:
    return {
        "peak_auc": peak_auc,
        "earliest_layer": next((layer for layer, value in enumerate(values, 1) if value >= THRESHOLD), None),
        "by_layer": [round(value, 6) if np.isfinite(value) else None for value in values],
    }


def _mean(values: Sequence[Floats]) -> Floats:
    """Of those that are defined."""
    return ratio(np.nansum(values, axis=0), np.sum(np.isfinite(values), axis=0))
