"""Which RouteBench results are of the same weights on the same episodes, and so make one row."""

from math import isclose
from typing import Any

from routebench_dataset.report.labels import same_model
from routebench_dataset.report.results import Results
from routebench_dataset.results.marks import marks_of
from routebench_dataset.results.model import ModelDescription
from routebench_dataset.results.routing import EpisodesResult, RoutingScores
from routebench_dataset.results.runs import DenseResult


def sample_of(scores: RoutingScores) -> str:
    """The solvers' errors are a fingerprint of the episodes, whatever the seed, limit and settings."""
    errors = {name: value and f"{value:.6g}" for name, value in scores["solver_nrmse"].items()}
    return f"{scores['scored_on']} {errors}"


def join_results(results: Results) -> tuple[list[DenseResult], list[EpisodesResult]]:
    """The runs and the results of `eval episodes`. A repeat fills the gaps of the first, and is dropped."""
    runs: list[DenseResult] = [{**run, "routing": dict(run["routing"])} for _, run in results.dense]
    evaluated: dict[int, EpisodesResult] = {}
    # Each is a model, and the mapping and the key under which its scores are kept.
    kept: list[tuple[ModelDescription, dict[Any, Any], str | int]] = [
        (run["model"], run["routing"], config) for run in runs for config in run["routing"]
    ]
    for place, (_, result) in enumerate(results.episodes):
        for model, holder, key in kept:
            alike = same_model(model, result["model"]) and marks_of({"model": model}) == marks_of(result)
            if alike and _same_answers(holder[key], result):
                holder[key] = _filled(holder[key], result)
                break
        else:
            evaluated[place] = result
            kept.append((result["model"], evaluated, place))
    return runs, list(evaluated.values())


def _same_answers(one: RoutingScores, other: RoutingScores) -> bool:
    """Another batch size changes the last digits."""
    return sample_of(one) == sample_of(other) and isclose(
        one["nrmse"] or 0, other["nrmse"] or 0, rel_tol=1e-5
    )


def _filled(ours: Any, theirs: Any) -> Any:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return {key: _filled(ours.get(key), theirs.get(key)) for key in ours | theirs}
    return theirs if ours is None else ours
