"""The report's notes: what was left out, and what changes a score though no table has a column for it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from routebench_dataset.models.pocket import POCKET
from routebench_dataset.report.results import Found, Result, Results
from routebench_dataset.results.interpret import InterpretResult
from routebench_dataset.results.marks import explained, marks_of
from routebench_dataset.results.routing import RoutingScores
from routebench_dataset.results.runs import DenseResult, LoraResult
from routebench_dataset.results.selectivity import SelectivityScores, conditions_of

MODEL_ORGANISM = (
    f"{POCKET} is a model organism that comes with the package. It knows depot text only, and its scores "
    "are no evidence about Qwen or any other pretrained model."
)


def report_notes(results: Results) -> list[str]:
    caveats = [
        *_of_each(results.dense, _dense_caveats),
        *_of_each(results.lora, _lora_caveats),
        *_of_each(results.episodes, _episodes_caveats),
        *_of_each(results.rules, _rules_caveats),
        *_of_each(results.routing, _episodes_caveats),
        *_of_each(results.selectivity, _rules_caveats),
        *_of_each(results.attribution, lambda result: result["warnings"]),
        *_of_each(results.interpret, _interpret_caveats),
    ]
    paths = [entry["file"] for entry in results.read]
    caveats.sort(key=lambda caveat: paths.index(caveat[0]))
    return [
        *results.left_out,
        *(f"{path}: {text}" for path, text in caveats),
        *_unequal_budgets(results.dense),
        *model_organism(results),
    ]


def _of_each(
    found: Iterable[Found[Result]], caveats: Callable[[Result], Iterable[str]]
) -> Iterator[tuple[str, str]]:
    return ((path, text) for path, own in found for text in (*explained(marks_of(own)), *caveats(own)))


def _dense_caveats(run: DenseResult) -> Iterator[str]:
    for part, reason in run.get("not_scored", {}).items():
        yield f"{part} was not scored, and is in none of this run's figures. {reason}"


def _lora_caveats(run: LoraResult) -> Iterator[str]:
    if run["scores"]:
        yield from _rules_caveats(run["scores"])


def _episodes_caveats(result: RoutingScores) -> Iterator[str]:
    if count := result["unparseable_extra"]:
        yield (
            f"{count:,} episodes have a further answer that could not be read, "
            "and count against the multi-query figures."
        )
    yield from _unread(result["unparseable"])


def _rules_caveats(scores: SelectivityScores) -> Iterator[str]:
    return _unread(sum(condition["unanswered"] for condition in conditions_of(scores).values()))


def _interpret_caveats(result: InterpretResult) -> Iterator[str]:
    yield from _unread(result["behaviour"]["unparseable"])
    for name, readouts in result["patching"]["conditions"].items():
        if lost := max(effect["unparseable"] for effect in readouts.values()):
            yield f"the {name} patch left {lost:,} episodes without a readable answer."


def _unread(count: int) -> Iterator[str]:
    if count:
        yield f"{count:,} answers could not be read, and count against the model."


def model_organism(results: Results) -> Iterator[str]:
    """Where a result has no mark, the name tells: a model that was given an adapter is `BASE + ADAPTER`."""
    models = [
        *(run.get("model", {}) | {"name": run["settings"]["model"]} for _, run in results.lora),
        *(own.result["model"] for own in results.rules),
        *(own.result["model"] for own in results.episodes),
        *(own.result["model"] for own in results.interpret),
        *(run["model"] for _, result in results.attribution if (run := result["run"])),
    ]
    if any(model.get("model_organism") or POCKET in model["name"] for model in models):
        yield MODEL_ORGANISM


def _unequal_budgets(runs: Sequence[Found[DenseResult]]) -> Iterator[str]:
    """A label shows the steps only where it would otherwise equal another, so the tables may not."""
    budgets: dict[int, list[str]] = {}
    for path, run in runs:
        budgets.setdefault(run["settings"]["steps"] * run["settings"]["batch_size"], []).append(path)
    if len(budgets) > 1:
        listed = "; ".join(f"{count:,} for {', '.join(paths)}" for count, paths in sorted(budgets.items()))
        yield f"The runs from scratch saw unequal numbers of episodes, so compare them with care: {listed}."
