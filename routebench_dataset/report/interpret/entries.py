"""`interpret` results, each under the label of its model."""

from collections.abc import Sequence
from dataclasses import dataclass

from routebench_dataset.report.episodes.entries import ScoredPredictor
from routebench_dataset.report.labels import model_name, told_apart
from routebench_dataset.report.results import Results
from routebench_dataset.results.interpret import StudyEstimates, study_estimates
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
        named = [
            (
                runs.get(result["model"].get("weights"), model_name(result["model"]["name"])),
                result["model"]
                | {"name": None, "data seed": result["seed"], "episodes": result["episodes"]["scored"]},
            )
            for result in own
        ]
        studies[config] = [
            StudiedModel(label, result["model"], study_estimates(result))
            for label, result in zip(told_apart(named), own, strict=True)
        ]
    return studies
