"""Checking RouteBench's guarantees: the right solver wins, and nothing else gives a regime away.

The stored rows are checked against the generator. The guarantees are then tested on a large fresh sample from
that generator with the manifest's settings, so they do not depend on how many rows were built.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from routebench_dataset.episodes import CONFIGS, Settings, parse_prompt, settings_for
from routebench_dataset.episodes.configs import SHOTS
from routebench_dataset.episodes.draw import EXTRA_QUERIES, Stream
from routebench_dataset.episodes.features import input_statistics
from routebench_dataset.episodes.prompts import SEEN
from routebench_dataset.episodes.registry import CONTRASTS, REGIMES, solve
from routebench_dataset.episodes.settings import at_paper_scale
from routebench_dataset.episodes.splits import DATA_VERSION, Split
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, validate
from routebench_dataset.machine import usable_cores
from routebench_dataset.progress import progress
from routebench_dataset.release import Manifest
from routebench_dataset.release.results import Check, Findings
from routebench_dataset.results.routing import ContrastClaims, RouteMargin
from routebench_dataset.statistics import (
    MIN_ROWS,
    RESAMPLES,
    Bootstrap,
    Floats,
    Names,
    ratio,
    resampled_if,
    with_intervals,
)

CHUNK = 600
# Episodes a regime. Small episodes are cheap and their metrics noisier, so they get more.
SAMPLE, SMALL_SAMPLE = 5_000, 20_000
SMALL_SUPPORT = 128  # numbers
SHOTS_SAMPLE = 500
STORED_ROWS = 96
MIN_DEFAULT_MARGIN = 10
MAX_AUC = 0.55
CUES = {"template": "the template", "x": "x alone", "y_scale": "the scale of y"}


def verify_episodes(folder: StrPath, manifest: Manifest) -> Findings:
    """The checks, and under `claims` their measurements. `shots` is measured but promises nothing."""
    faults: dict[str, list[str]] = {"rows": [], "prompts": []}
    alike: dict[Settings, list[str]] = {}  # configs with the same settings share one sample
    for name, record in manifest.configs.items():
        check_choice("config", name, CONFIGS)
        if record.data_version != DATA_VERSION:
            raise InputError(
                f"{name} is data version {record.data_version}, and this routebench makes {DATA_VERSION}. "
                "Verify it with the release that built it, or build it again."
            )
        settings = validate(Settings, record.parameters.get("settings", {}), f"The manifest's {name}")
        for split, stored in record.splits.items():
            for kind, fault in _faults(Path(folder, stored.path), Split(name, split, record.seed, settings)):
                faults[kind].append(f"{name}/{split}: {fault}")
        if CONFIGS[name].in_doubt:  # no solver is promised to win there
            continue
        if at_paper_scale(name) == "four_way":
            settings = settings.model_copy(update={"contrasts": CONFIGS[name].contrasts})
        alike.setdefault(settings, []).append(name)

    first = f"the first rows of each split (up to {STORED_ROWS})"
    checks = [
        _check(kind, not faults[kind], "; ".join(faults[kind]) or f"{first} {passed}")
        for kind, passed in (("rows", "are the generator's"), ("prompts", "parse back exactly"))
    ]
    claims = {}
    with progress("verify", len(alike), " samples") as bar:
        for settings, names in alike.items():
            name, seed = names[0], manifest.configs[names[0]].seed
            small = settings.shots * settings.dimensions <= SMALL_SUPPORT
            claims[name] = _measure(settings, seed, SMALL_SAMPLE if small else SAMPLE)
            default = settings_for(name).model_dump(exclude={"contrasts"})
            is_default = settings.model_dump(exclude={"contrasts"}) == default
            promised = {*Settings().contrasts, "four_way"} if is_default else set()
            checks += _claim_checks(name, claims[name], promised)
            for name in (name for name in names if at_paper_scale(name) == "shots"):
                for shots in SHOTS:
                    changed = settings.model_copy(update={"shots": shots})
                    claims[f"{name}/shots={shots}"] = _measure(changed, seed, SHOTS_SAMPLE)
            bar.update(1)
    return {"checks": checks, "claims": claims}


def _measure(settings: Settings, seed: int, episodes: int) -> dict[str, ContrastClaims]:
    """For each contrast, on `episodes` a regime: each regime's margin, and each cue's AUC for the regime."""
    stream = Stream("pairwise", seed, settings, queries=1 + EXTRA_QUERIES)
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
        rows = {key: values[sample["contrast"] == contrast] for key, values in sample.items()}
        margins = {
            name: margin(rows["moments"][rows["regime"] == name], settings.solvers, REGIMES[name].route)
            for name in CONTRASTS[contrast].regimes
        }
        leaks = {cue: leak_auc(rows[cue], rows["regime"]) for cue in ("template", "x", "y_scale")}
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
    column = solvers.index(route)
    lead = 100 * (ratio(np.delete(rivals, column, axis=1).min(axis=1), nrmse[:, column]) - 1)
    by_solver = dict(zip(solvers, nrmse.T, strict=True))
    measured: RouteMargin = with_intervals({"route": route, "nrmse": by_solver, "margin": lead})
    return measured


def leak_auc(features: Floats, regimes: Names) -> float:
    """How well a quadratic score of `features`, fitted on one half, finds any one regime in the other."""
    from scipy.stats import mannwhitneyu  # slow to import

    scaled = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-12)
    design = np.column_stack([np.ones(len(scaled)), scaled, scaled**2])
    labels = regimes[:, None] == np.unique(regimes)
    half = len(design) // 2
    scores = design[half:] @ np.linalg.lstsq(design[:half], labels[:half].astype(float), rcond=1e-9)[0]
    return max(
        float(mannwhitneyu(score[inside], score[~inside]).statistic / (inside.sum() * (~inside).sum()))
        for score, inside in zip(scores.T, labels[half:].T, strict=True)
    )


def _claim_checks(config: str, claims: dict[str, ContrastClaims], promised: set[str]) -> Iterator[Check]:
    """A route's whole interval must lead: by 10% in the `promised` contrasts, and at all in the others."""
    for contrast, measured in claims.items():
        least = MIN_DEFAULT_MARGIN if contrast in promised else 0
        for regime, route in measured["regimes"].items():
            interval, name = route["intervals"]["margin"], f"{config}: {route['route']} wins on {regime}"
            if interval is None:
                yield _check(name, False, "no margin: the target is constant, or the route is exact")
                continue
            low, high = interval
            detail = f"margin {route['margin']:.1f}% ({low:.1f} to {high:.1f}); needs over {least}%"
            yield _check(name, low > least, detail)
    for cue, words in CUES.items():
        auc, contrast = max((measured["auc"][cue], contrast) for contrast, measured in claims.items())
        detail = f"AUC at most {auc:.3f} ({contrast}); needs under {MAX_AUC}"
        yield _check(f"{config}: {words} does not predict the regime", auc < MAX_AUC, detail)


def _faults(path: Path, split: Split) -> Iterator[tuple[str, str]]:
    try:
        with pq.ParquetFile(path) as file:
            stored = (
                next(file.iter_batches(min(STORED_ROWS, split.block_rows)))
                .select(split.schema.names)
                .to_pylist()
            )
    except (OSError, KeyError, StopIteration, pa.ArrowException):
        yield from ((kind, "cannot be read") for kind in ("rows", "prompts"))
        return
    for row, fresh in zip(stored, split.table(len(stored), usable_cores()).to_pylist(), strict=True):
        if differing := [column for column in fresh if not _same(row[column], fresh[column])]:
            yield "rows", f"{fresh['id']} differs from the generator's in {', '.join(differing)}"
            break
    if wrong := [row["id"] for row in stored if not _parses_back(row)]:
        yield "prompts", f"the prompt of {wrong[0]} does not show its numbers"


def _same(stored: Any, fresh: Any) -> bool:
    if stored == fresh or not (isinstance(fresh, dict) and isinstance(stored, dict)):
        return bool(stored == fresh)
    # A user's solver may use BLAS, whose last digits depend on the CPU.
    return stored.keys() == fresh.keys() and all(
        np.shape(stored[name]) == np.shape(answers)
        and np.allclose(np.array(stored[name], dtype=float), answers, rtol=0, atol=1e-6)
        for name, answers in fresh.items()
    )


def _parses_back(row: dict[str, Any]) -> bool:
    try:
        shown = [array.tolist() for array in parse_prompt(row["prompt"] or "")]
    except InputError:
        return False
    return shown == [row["support_x"], row["support_y"], row["query_x"]]


def _check(name: str, passed: bool, detail: str) -> Check:
    return {"name": name, "passed": bool(passed), "detail": detail}
