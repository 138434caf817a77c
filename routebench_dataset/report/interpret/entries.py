"""`interpret` results, each under the label of its model."""

from collections.abc import Sequence
from dataclasses import dataclass

from routebench_dataset.files import json_sha256
from routebench_dataset.report.episodes.entries import ScoredPredictor
from routebench_dataset.report.labels import described, same_model, told_apart
from routebench_dataset.report.results import Results
from routebench_dataset.results.interpret import InterpretResult, StudyEstimates, study_estimates
from routebench_dataset.results.marks import marked, marks_of
from routebench_dataset.results.model import ModelDescription


@dataclass(frozen=True)
class StudiedModel:
    label: str
    model: ModelDescription
    figures: StudyEstimates


def studies_by_config(results: Results, entries: Sequence[ScoredPredictor]) -> dict[str, list[StudiedModel]]:
    """A model that one of the `entries` trained goes by that run's label."""
    runs = {entry.model["weights"]: entry.label for entry in entries if entry.run}
    studies = {}
    for config in sorted({result["config"] for _, result in results.interpret}):
        own = [result for _, result in results.interpret if result["config"] == config]
        own = [result for result in own if not any(_extends(other, result) for other in own)]
        named = []
        for result in own:
            name, settings = described(result["model"])
            settings |= {"data seed": result["seed"], "episodes": result["episodes"]["scored"]}
            name = runs.get(result["model"].get("weights"), name)
            named.append((name, settings | {"result": json_sha256(result)}))
        labels = told_apart(named, [marked("", marks_of(result)) for result in own])
        studies[config] = [
            StudiedModel(label, result["model"], study_estimates(result))
            for label, result in zip(labels, own, strict=True)
        ]
    return studies


def _extends(other: InterpretResult, result: InterpretResult) -> bool:
    """Whether `other` is the same study, run again with the learned patch."""
    added = "learned" in other and "learned" not in result and same_model(other["model"], result["model"])
    ours, theirs = (dict(own) | dict.fromkeys(("model", "learned", "intervals")) for own in (result, other))
    return added and ours == theirs
