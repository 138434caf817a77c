"""Linear probes on the hidden state at the prompt's query.

A probe is fitted within one contrast, since x alone tells the contrasts apart. It is ridge regression on
one-hot labels, so that one decomposition serves every target. Its penalty and its peak layer are picked on
the validation set: the best of many layers on the test set would beat chance even on permuted labels.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.linear_model import Ridge

from routebench_dataset.interpret.hooks import Site, States
from routebench_dataset.interpret.pairs import Pairs, PairSplits
from routebench_dataset.results.interpret import ComponentProbe, ContrastProbe, ProbeCurve, TargetProbe
from routebench_dataset.statistics import Bootstrap, Floats, Integers, ratio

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
    """The labels of each probing target: the route, the answer, and four controls."""
    permuted, wide = pairs.route.copy(), np.zeros(len(pairs), dtype=bool)
    bucket = np.zeros_like(pairs.route)
    margin = np.nan_to_num(pairs.margin(answers))
    for contrast in np.unique(pairs.contrast):
        rows = np.flatnonzero(pairs.contrast == contrast)
        permuted[rows] = rng.permutation(pairs.route[rows])
        bucket[rows] = np.arange(len(rows)) // 2 * ID_BUCKETS // (len(rows) // 2)
        wide[rows] = margin[rows] > np.median(margin[rows])
    labels = {"route": pairs.route, "answer": pairs.target > 0, "permuted": permuted}
    return labels | {"template": pairs.template, "episode_id": bucket, "margin": wide}


class Probes:
    """A probe for each target, contrast and site. `labels` and `states` have an entry for each split."""

    def __init__(
        self,
        splits: PairSplits,
        labels: Sequence[Mapping[str, NDArray[Any]]],
        states: Sequence[Mapping[Site, States]],
    ) -> None:
        self._bootstrap, self._states = splits.test.bootstrap, states[2]
        self._components = dict.fromkeys(site.component for site in states[0])
        self._layers = range(1, max(site.layer for site in states[0]) + 1)
        self._probes: dict[tuple[str, str, Site], Probe] = {}
        self._labels: dict[tuple[str, str], Labels] = {}
        self._rows: dict[str, Integers] = {}
        self._validation_auc: dict[tuple[str, str, Site], float] = {}
        for contrast in dict.fromkeys(splits.train.contrast.tolist()):
            rows = [np.flatnonzero(split.contrast == contrast) for split in splits]
            self._rows[contrast] = rows[2]
            train, validation = {}, {}
            for target in labels[0]:
                classes = np.unique(labels[0][target][rows[0]])
                train[target], validation[target], self._labels[target, contrast] = (
                    split[target][at, None] == classes for split, at in zip(labels, rows, strict=True)
                )
            for site in states[0]:
                held_out = states[1][site][rows[1]]
                for target, probe in _fit(states[0][site][rows[0]], train, held_out, validation).items():
                    self._probes[target, contrast, site] = probe
                    self._validation_auc[target, contrast, site] = auc(probe(held_out), validation[target])

    def metrics(self, target: str) -> TargetProbe[Floats]:
        """The residual stream's metrics, with those of every component under `components`."""
        components = {component: self._component(target, component) for component in self._components}
        residual = components.pop("residual")
        return {**residual, "components": components}

    def peak(self, component: str) -> Site:
        """The site of a component where the route is easiest to read, over all contrasts."""
        return self._best("route", component, list(self._rows))

    def route_auc(self, site: Site, among: NDArray[np.bool_] | None = None) -> Floats:
        """The mean over contrasts, on the test episodes or those `among` them, and in each resample."""
        return _mean([self._resampled("route", contrast, site, among) for contrast in self._rows])

    def predict_routes(self, site: Site, pairs: Pairs, states: States) -> Integers:
        """Which of its contrast's routes the probe reads in each of these other episodes."""
        predicted = np.zeros(len(pairs), dtype=np.int64)
        for contrast in self._rows:
            rows = pairs.contrast == contrast
            predicted[rows] = self._probes["route", contrast, site](states[rows]).argmax(axis=1)
        return predicted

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
        peak_auc = _mean([probe["peak_auc"] for probe in contrasts.values()])
        return {**_curve(peak_auc, _mean(curves).tolist()), "per_contrast": contrasts}

    def _best(self, target: str, component: str, contrasts: Sequence[str]) -> Site:
        def merit(site: Site) -> float:
            return float(np.nansum([self._validation_auc[target, contrast, site] for contrast in contrasts]))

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
    states: States,
    labels: Mapping[str, Labels],
    validation_states: States,
    validation_labels: Mapping[str, Labels],
) -> dict[str, Probe]:
    """A probe for each target, with the penalty that has the lowest validation error."""
    x = states[:, 0].astype(np.float64)
    mean, spread = x.mean(axis=0), x.std(axis=0)
    scale = np.where(spread > 1e-6 * np.abs(x).max(), spread, np.inf)  # a constant unit gets no weight
    y = np.hstack(list(labels.values())).astype(np.float64)
    ridge = Ridge(alpha=len(x) * np.repeat(PENALTIES, y.shape[1]), solver="svd")
    ridge.fit((x - mean) / scale, np.tile(y, len(PENALTIES)))
    weights = ridge.coef_.T / scale[:, None]
    offset = ridge.intercept_ - mean @ weights

    def error(target: str) -> Callable[[Probe], float]:
        return lambda probe: float(np.sum((probe(validation_states) - validation_labels[target]) ** 2))

    probes, start = {}, 0
    for target, classes in labels.items():
        columns = [slice(at, at + classes.shape[1]) for at in range(start, len(offset), y.shape[1])]
        probes[target] = min((Probe(weights[:, at], offset[at]) for at in columns), key=error(target))
        start += classes.shape[1]
    return probes


def _curve(peak_auc: Floats, values: Sequence[float]) -> ProbeCurve[Floats]:
    return {
        "peak_auc": peak_auc,
        "earliest_layer": next((layer for layer, value in enumerate(values, 1) if value >= THRESHOLD), None),
        "by_layer": [round(value, 6) if np.isfinite(value) else None for value in values],
    }


def _mean(values: Sequence[Floats]) -> Floats:
    """The mean of the values that are not NaN."""
    return ratio(np.nansum(values, axis=0), np.sum(np.isfinite(values), axis=0))
