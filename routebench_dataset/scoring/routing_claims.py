"""The benchmark's claims about itself, measured on a sample: the right solver wins, and nothing leaks."""

import numpy as np
from scipy.stats import mannwhitneyu

from routebench_dataset.episodes.arrays import Floats, Names
from routebench_dataset.episodes.bank import solve
from routebench_dataset.episodes.registry import CONTRASTS, REGIMES
from routebench_dataset.episodes.statistics import input_statistics
from routebench_dataset.episodes.stream import Stream
from routebench_dataset.episodes.templates import SEEN
from routebench_dataset.results.routing import ContrastClaims, RouteMargin
from routebench_dataset.statistics import MIN_ROWS, RESAMPLES, Bootstrap, ratio, resampled_if, with_intervals

CHUNK = 600


def measure_claims(stream: Stream, episodes: int) -> dict[str, ContrastClaims]:
    """For each contrast, on `episodes` a regime: each regime's margin, and each cue's AUC for the regime."""
    settings = stream.settings
    total = episodes * sum(len(CONTRASTS[name].regimes) for name in settings.contrasts)
    chunks = []
    for start in range(0, total, CHUNK):
        batch = stream.take(start, min(CHUNK, total - start))
        x, y, targets = batch.support_x, batch.support_y, batch.targets
        errors = [(answers - targets) ** 2 for answers in solve(x, y, batch.query_x, settings).values()]
        chunks.append(
            {
                "contrast": batch.contrast,
                "regime": batch.regime,
                "moments": np.mean([targets, targets**2, *errors], axis=2).T,
                "template": np.column_stack([batch.template_id[:, None] == np.array(SEEN), batch.decimals]),
                "x": input_statistics(x, batch.query_x[:, 0]),
                "y_scale": np.log(np.column_stack([np.mean(y**2, axis=1), y.var(axis=1)]) + 1e-9),
            }
        )
    sample = {key: np.concatenate([chunk[key] for chunk in chunks]) for key in chunks[0]}

    result: dict[str, ContrastClaims] = {}
    for contrast in settings.contrasts:
        own = {key: values[sample["contrast"] == contrast] for key, values in sample.items()}
        margins = {
            name: margin(own["moments"][own["regime"] == name], settings.solvers, REGIMES[name].route)
            for name in CONTRASTS[contrast].regimes
        }
        leaks = {cue: leak_auc(own[cue], own["regime"]) for cue in ("template", "x", "y_scale")}
        result[contrast] = {"regimes": margins, "auc": leaks}
    return result


def margin(moments: Floats, solvers: tuple[str, ...], route: str) -> RouteMargin:
    """By what percentage the best other solver's NRMSE exceeds the route's.

    `moments` has a row an episode: the means of its target, its squared target and each squared error.
    """
    rows = np.arange(len(moments))
    bootstrap = Bootstrap(rows, np.full(len(rows), route), RESAMPLES, np.random.default_rng(0))
    sums = bootstrap.sums(rows, np.column_stack([np.ones(len(rows)), moments]))
    spread = sums[:, 2] - sums[:, 1] ** 2 / sums[:, 0]
    nrmse = resampled_if(
        len(rows) >= MIN_ROWS, bootstrap.nrmse(sums[:, 3:], spread, moments[:, 2:], moments[:, 0])
    )
    # An unseen large error is charged to the route alone, since its lead is what has to be shown.
    rivals = bootstrap.nrmse(sums[:, 3:], spread, np.zeros((1, len(solvers))), moments[:, 0])
    own = solvers.index(route)
    lead = 100 * (ratio(np.delete(rivals, own, axis=1).min(axis=1), nrmse[:, own]) - 1)
    by_solver = dict(zip(solvers, nrmse.T, strict=True))
    measured: RouteMargin = with_intervals({"route": route, "nrmse": by_solver, "margin": lead})
    return measured


def leak_auc(features: Floats, regimes: Names) -> float:
    """How well a quadratic score of `features`, fitted on one half, finds any one regime in the other."""
    scaled = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-12)
    design = np.column_stack([np.ones(len(scaled)), scaled, scaled**2])
    labels = regimes[:, None] == np.unique(regimes)
    half = len(design) // 2
    scores = design[half:] @ np.linalg.lstsq(design[:half], labels[:half].astype(float), rcond=1e-9)[0]
    return max(
        float(mannwhitneyu(score[own], score[~own]).statistic / (own.sum() * (~own).sum()))
        for score, own in zip(scores.T, labels[half:].T, strict=True)
    )
