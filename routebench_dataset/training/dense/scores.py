"""Scoring a model trained from scratch: on `validation` as it trains, and then on every test split."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from routebench_dataset.episodes.settings import at_paper_scale, at_scale_of
from routebench_dataset.episodes.splits import load_episodes, suite_splits
from routebench_dataset.errors import InputError
from routebench_dataset.models.dense.encoding import TokenEncoder
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.progress import progress, say
from routebench_dataset.results.routing import MetricName, metric_named
from routebench_dataset.scoring.routing import score_experts, score_routing, score_suite
from routebench_dataset.statistics import Value
from routebench_dataset.training.dense.settings import DenseSettings
from routebench_dataset.training.results import DenseScores

Rows = list[dict[str, Any]]

CURVE: tuple[MetricName, ...] = ("nrmse", "route_f1", "gap_closed", "gap_closed_within")
SUMMARY: tuple[MetricName, ...] = (
    *CURVE,
    "route_f1_multi",
    "nrmse_ood",
    "nuisance_consistency",
    "regime_sensitivity",
)


class Validation:
    """Every run is validated and tested on the rows of seed 0, whatever its own seed."""

    def __init__(self, settings: DenseSettings) -> None:
        self.rows = {
            config: _rows(config, "validation", settings.validation_rows, settings)
            for config in settings.configs
        }

    def __call__(self, model: DenseRegressor) -> dict[str, Any]:
        figures = {}
        for config, rows in self.rows.items():
            answers = [answer for (answer,) in model.predict(rows, further=False)]
            # "count", so that the trainer is the one to report weights that are no longer numbers.
            scores = score_routing(answers, rows, unparseable="count", resamples=0)
            figures[config] = {name: metric_named(scores, name) for name in CURVE}
        lines = [
            f"{name}: NRMSE {own['nrmse']:.3f}, route F1 {own['route_f1']:.1f}"
            for name, own in figures.items()
        ]
        say(f"Validation on {'; '.join(lines)}")
        return {"validation": figures}


def score_model(model: DenseRegressor, settings: DenseSettings) -> DenseScores:
    result: DenseScores = {"routing": {}, "true_target": {}, "experts": {}, "not_scored": {}}
    for config in settings.configs:
        names = suite_splits(config)
        if at_paper_scale(config) == "pairwise":
            names += [(at_scale_of(config, other), "test") for other in settings.extra_configs]
        splits = {name: _readable(model, *name, settings, result["not_scored"]) for name in names}
        answered = []
        with progress(f"Scoring on {config}", sum(map(len, splits.values())), " episodes") as bar:
            for rows in filter(None, splits.values()):
                answers = np.array(model.predict(rows))
                answered.append((answers[:, 0], rows, answers[:, 1:]))
                bar.update(len(rows))
        result["routing"][config] = score_suite(answered)

        test = splits[config, "test"]
        truth = score_routing(_column(test, "target"), test, _column(test, "extra_targets"), resamples=0)
        result["true_target"][config] = {
            "route_f1": truth["route_f1"],
            "route_f1_multi": truth["route_f1_multi"],
        }
        if settings.experts:
            result["experts"][config] = score_experts(
                model.chosen_experts(test), _column(test, "oracle_route")
            )
        if nuisance := splits.get((at_scale_of(config, "nuisance"), "test")):
            result["identical_nuisance_pairs"] = _identical_pairs(model, nuisance)
    return result


def summarise(scores: DenseScores) -> dict[str, Value]:
    """The figures of the first config."""
    config, routing = next(iter(scores["routing"].items()))
    summary: dict[str, Value] = {name: metric_named(routing, name) for name in SUMMARY}
    if experts := scores["experts"].get(config):
        summary |= {"expert_purity": experts["expert_purity"], "expert_mi": experts["expert_mi"]}
    return summary


def _rows(config: str, split: str, limit: int, settings: DenseSettings) -> Rows:
    rows: Rows = load_episodes(config, split, limit=limit, settings=settings.generator).to_list()
    return rows


def _column(rows: Rows, name: str) -> list[Any]:
    return [row[name] for row in rows]


def _readable(
    model: DenseRegressor, config: str, split: str, settings: DenseSettings, not_scored: dict[str, str]
) -> Rows:
    """A split less the variants that do not fit the context. Those go on record in `not_scored`."""
    try:
        rows = _rows(config, split, settings.test_rows, settings)
    except InputError as error:  # some generator settings allow no `shots` config
        not_scored[f"{config}/{split}"] = str(error)
        return []
    context = model.architecture.context
    for row in rows:
        if (length := model.encoder.length(row["template_id"], len(row["support_y"]))) > context:
            reason = f"An episode takes {length:,} positions, and the model's context is {context:,}."
            not_scored[f"{config}/{split}/{row['variant']}"] = reason
    return [row for row in rows if f"{config}/{split}/{row['variant']}" not in not_scored]


def _identical_pairs(model: DenseRegressor, rows: Sequence[dict[str, Any]]) -> float | None:
    """The percentage of nuisance pairs that reach the model as one and the same input, and so must agree."""
    pairs = defaultdict(list)
    for row in rows:
        if isinstance(model.encoder, TokenEncoder):
            shown = model.encoder.tokenize([row["prompt"]])[0].tolist()
        else:
            shown = [row["support_x"], row["support_y"], row["query_x"]]
        pairs[row["pair_id"]].append(shown)
    same = [pair[0] == pair[1] for pair in pairs.values() if len(pair) == 2]
    return 100 * sum(same) / len(same) if same else None
