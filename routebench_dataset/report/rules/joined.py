"""Which Cedar/Birch results are of the same weights, and which is of an adapter's base model."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from routebench_dataset.report.labels import model_name, same_model
from routebench_dataset.report.results import Results
from routebench_dataset.report.runs import lora_identity
from routebench_dataset.results.marks import marks_of
from routebench_dataset.results.runs import LoraResult
from routebench_dataset.results.selectivity import RulesResult, SelectivityScores, conditions_of
from routebench_dataset.rules.questions import TEMPLATE


class Joined(NamedTuple):
    cells: list[list[LoraResult]]
    """The seeds of each cell, with whatever `eval rules` asked of their weights."""
    asked: list[RulesResult]
    """The other results of `eval rules`, one for each model and set of questions."""


def join_results(results: Results) -> Joined:
    asked: list[RulesResult] = []
    for _, result in results.rules:
        for place, earlier in enumerate(asked):
            alike = earlier["settings"] == result["settings"] and _same_weights(earlier, result)
            if alike and (scores := _combined(earlier, result)):
                asked[place] = cast(RulesResult, {**earlier, **scores})
                break
        else:
            asked.append(result)
    seeds: dict[str, list[LoraResult]] = {}
    for _, run in results.lora:
        seeds.setdefault(lora_identity(run), []).append(run)
    cells = []
    for runs in _without_repeats(list(seeds.values())):
        cell, taken = _with_scores(sorted(runs, key=lambda run: run["seed"]), asked)
        cells.append(cell)
        asked = [result for result in asked if result not in taken]
    return Joined(cells, asked)


def before_training(
    run: LoraResult, runs: Sequence[LoraResult], asked: Sequence[RulesResult]
) -> RulesResult | None:
    """The base model's result on the run's own questions.

    Only a name ties the two, so one that two results have, or two base models of `runs`, settles nothing.
    """
    name = model_name(run["settings"]["model"])
    namesakes = [other for other in runs if model_name(other["settings"]["model"]) == name]
    if any(other.get("base_files") != run.get("base_files") for other in namesakes):
        return None
    found = [
        result
        for result in asked
        if result["model"].get("adapter") is False
        and model_name(result["model"]["name"]) == name
        and all(result["model"].get(key) == run["model"].get(key) for key in ("revision", "dtype", "chat"))
        and _asked_as_trained(result, run)
        and run["scores"]
        and _categories(result) == _categories(run["scores"])
    ]
    return found[0] if len(found) == 1 else None


def _without_repeats(cells: list[list[LoraResult]]) -> list[list[LoraResult]]:
    """A lone run, such as the demo's, adds nothing to one of the same weights that was asked as much."""
    kept = list(cells)
    for cell in (cell for cell in cells if len(cell) == 1):
        if any(_repeats(cell[0], run) for other in kept if other is not cell for run in other):
            kept.remove(cell)
    return kept


def _repeats(run: LoraResult, other: LoraResult) -> bool:
    ours, theirs = (conditions_of(own["scores"]) if own["scores"] else {} for own in (run, other))
    return (
        _same_weights(run, other)
        and run["summary"]["perplexity_ratio"] == other["summary"]["perplexity_ratio"]
        and all(
            name in theirs and own["per_category"] == theirs[name]["per_category"]
            for name, own in ours.items()
        )
    )


def _with_scores(
    runs: Sequence[LoraResult], asked: Sequence[RulesResult]
) -> tuple[list[LoraResult], list[RulesResult]]:
    """The seeds with the results of their weights folded in, and the results that this has used up."""
    cell, used = [], []
    for run in runs:
        for result in asked:
            alike = _same_weights(run, result) and _asked_as_trained(result, run)
            if alike and (scores := _combined(run["scores"], result)):
                run = {**run, "scores": scores}
                used.append(result)
        cell.append(run)
    # A row shows only what every seed was asked, so a result that holds more keeps a row of its own.
    shown = set.intersection(*(set(conditions_of(run["scores"])) if run["scores"] else set() for run in cell))
    return cell, [result for result in used if conditions_of(result).keys() <= shown]


def _same_weights(one: LoraResult | RulesResult, other: LoraResult | RulesResult) -> bool:
    """A result of the first release has no checksum, and keeps the row that that release gave it."""
    ours, theirs = one.get("model", {}), other.get("model", {})
    alike = marks_of({"model": ours}) == marks_of({"model": theirs})
    return "checksum" in theirs and same_model(ours, theirs) and alike


def _asked_as_trained(result: RulesResult, run: LoraResult) -> bool:
    """Whether it holds the questions that the run itself would be asked."""
    settings = result["settings"]
    usual = settings["question_template"] == TEMPLATE and not (
        settings["all_nouns"] or settings.get("context")
    )
    return usual and (run["settings"]["rules_sha256"] or "").startswith(settings["rules"])


def _combined(first: SelectivityScores | None, second: SelectivityScores) -> SelectivityScores | None:
    """The conditions of both, unless they are of other categories or disagree on one."""
    first = first or second
    ours, theirs = conditions_of(first), conditions_of(second)
    differ = any(ours[name]["per_category"] != theirs[name]["per_category"] for name in ours.keys() & theirs)
    if differ or _categories(first) != _categories(second):
        return None
    fuller = max(first, second, key=lambda scores: ("direct" in scores, len(conditions_of(scores))))
    return cast(SelectivityScores, {**theirs, **ours, "reading": fuller["reading"]})


def _categories(scores: SelectivityScores) -> set[str]:
    return {name for condition in conditions_of(scores).values() for name in condition["per_category"]}
