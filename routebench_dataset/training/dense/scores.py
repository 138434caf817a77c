"""Scoring a model trained from scratch: on `validation` as it trains, and then on every test split."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from routebench_dataset.episodes.batch import to_array
from routebench_dataset.episodes.settings import at_paper_scale, at_scale_of
from routebench_dataset.episodes.splits import load_table, suite_splits
from routebench_dataset.errors import InputError
from routebench_dataset.models.dense.encoding import TokenEncoder
from routebench_dataset.models.dense.regressor import DenseRegressor
from routebench_dataset.progress import progress, say
from routebench_dataset.results.routing import MetricName, metric_named
from routebench_dataset.scoring.routing import score_experts, score_routing, score_suite
from routebench_dataset.statistics import Value
from routebench_dataset.training.dense.settings import DenseSettings
from routebench_dataset.training.results import DenseScores

CURVE: tuple[MetricName, ...] = ("nrmse", "route_f1", "gap_closed", "gap_closed_within")
SUMMARY: tuple[MetricName, ...] = (
    *CURVE,
    "route_f1_multi",
    "nrmse_ood",
    "nuisance_consistency",
    "regime_sensitivity",
)


class Validation:
    """Scores a model as it trains. Every run is validated and tested on the rows of seed 0."""

    def __init__(self, settings: DenseSettings) -> None:
        self.rows = {
            config: _rows(config, "validation", settings.validation_rows, settings)
            for config in settings.configs
        }

    def __call__(self, model: DenseRegressor) -> dict[str, Any]:
        metrics = {}
        for config, rows in self.rows.items():
            answers = [answer for (answer,) in model.predict(rows, extra_queries=False)]
            # "count", so that the trainer is the one to report weights that are no longer numbers.
            scores = score_routing(answers, rows, unparseable="count", resamples=0)
            metrics[config] = {name: metric_named(scores, name) for name in CURVE}
        lines = [
            f"{name}: NRMSE {m['nrmse']:.3f}, route F1 {m['route_f1']:.1f}" for name, m in metrics.items()
        ]
        say(f"Validation on {'; '.join(lines)}")
        return {"validation": metrics}


def score_model(model: DenseRegressor, settings: DenseSettings) -> DenseScores:
    """The final scores: on each config's suite, and on the settings' extra configs."""
    not_scored: dict[str, str] = {}
    result: DenseScores = {"routing": {}, "true_target": {}, "experts": {}, "not_scored": not_scored}
    for config in settings.configs:
        names = suite_splits(config)
        if at_paper_scale(config) == "pairwise":
            names += [(at_scale_of(config, other), "test") for other in settings.further_configs]
        splits = {name: rows for name in names if (rows := _readable(model, *name, settings, not_scored))}
        answered = []
        with progress(f"Scoring on {config}", sum(map(len, splits.values())), " episodes") as bar:
            for rows in splits.values():
                answers = np.array(model.predict(rows))
                answered.append((answers[:, 0], rows, answers[:, 1:]))
                bar.update(len(rows))
        result["routing"][config] = score_suite(answered)

        test = splits[config, "test"]
        truth = score_routing(to_array(test["target"]), test, to_array(test["extra_targets"]), resamples=0)
        result["true_target"][config] = {
            "route_f1": truth["route_f1"],
            "route_f1_multi": truth["route_f1_multi"],
        }
        if settings.experts:
            routes = test["oracle_route"].to_pylist()
            result["experts"][config] = score_experts(model.chosen_experts(test), routes)
        if nuisance := splits.get((at_scale_of(config, "nuisance"), "test")):
            result["identical_nuisance_pairs"] = _identical_pairs(model, nuisance)
    return result


def summarise(scores: DenseScores) -> dict[str, Value]:
    """The metrics of the first config."""
    config, routing = next(iter(scores["routing"].items()))
    summary: dict[str, Value] = {name: metric_named(routing, name) for name in SUMMARY}
    if experts := scores["experts"].get(config):
        summary |= {"expert_purity": experts["expert_purity"], "expert_mi": experts["expert_mi"]}
    return summary


def _rows(config: str, split: str, limit: int, settings: DenseSettings) -> pa.Table:
    prompts = settings.encoding == "tokens"
    return load_table(config, split, limit=limit, settings=settings.generator, prompts=prompts)


def _readable(
    model: DenseRegressor, config: str, split: str, settings: DenseSettings, not_scored: dict[str, str]
) -> pa.Table | None:
    """A split without the variants that do not fit the context. Those are recorded in `not_scored`."""
    try:
        rows = _rows(config, split, settings.test_rows, settings)
    except InputError as error:  # some generator settings allow no `shots` config
        not_scored[f"{config}/{split}"] = str(error)
        return None
    context = model.architecture.context
    names = [f"{config}/{split}/{variant}" for variant in rows["variant"].to_pylist()]
    shots = pc.list_value_length(rows["support_y"]).to_pylist()
    lengths = map(model.encoder.length, rows["template_id"].to_pylist(), shots)
    for name, length in zip(names, lengths, strict=True):
        if length > context:
            reason = f"An episode takes {length:,} positions, and the model's context is {context:,}."
            not_scored[name] = reason
    return rows.filter([name not in not_scored for name in names])


def _identical_pairs(model: DenseRegressor, rows: pa.Table) -> float | None:
    """The percentage of nuisance pairs that reach the model as the same input, and so must agree."""
    inputs: Sequence[NDArray[Any]]
    if isinstance(model.encoder, TokenEncoder):
        inputs = model.encoder.tokenize(rows["prompt"].to_pylist())
    else:
        numbers = [to_array(rows[name]) for name in ("support_x", "support_y", "query_x")]
        inputs = list(np.hstack([array.reshape(len(rows), -1) for array in numbers]))
    pairs = defaultdict(list)
    for pair_id, shown in zip(rows["pair_id"].to_pylist(), inputs, strict=True):
        pairs[pair_id].append(shown)
    same = [np.array_equal(pair[0], pair[1]) for pair in pairs.values() if len(pair) == 2]
    return 100 * sum(same) / len(same) if same else None
