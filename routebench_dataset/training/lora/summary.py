"""What a LoRA run's result says of its scores and its steps."""

from collections.abc import Sequence
from itertools import groupby

from routebench_dataset.results.figures import Value
from routebench_dataset.results.runs import LoraStep, OutOfMemory
from routebench_dataset.results.selectivity import SelectivityScores, conditions_of, leading_metric
from routebench_dataset.rules import CONDITIONS


def summarise(scores: SelectivityScores | None) -> dict[str, Value]:
    """Under each condition's name is its plain selectivity, or its accuracy. The leading metric is first."""
    summary, asked = {}, conditions_of(scores) if scores else {}
    for condition in (name for name in CONDITIONS if name in asked):
        figures = asked[condition]
        if leading_metric(condition, figures) == "selectivity_directed":
            summary[f"{condition}_directed"] = figures["selectivity_directed"]
        summary[condition] = figures.get("selectivity", figures["accuracy"])
        if "selectivity" in figures:
            summary[f"{condition}_held_out"] = figures["selectivity_held_out"]
    return summary


def forced_splits(steps: Sequence[LoraStep]) -> list[OutOfMemory]:
    """Each time that lack of memory changed the number of passes."""
    return [
        {"step": next(stretch)["step"], "accumulation": passes}
        for passes, stretch in groupby(steps, lambda step: step.get("accumulation"))
        if passes
    ]
