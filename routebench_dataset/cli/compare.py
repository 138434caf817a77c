"""`routebench compare`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, figure, interval_text, run, table
from routebench_dataset.cli.routing_tables import FURTHER, MAIN
from routebench_dataset.marks import explained, marked
from routebench_dataset.results.compare import CompareResult, Difference

COLUMNS = ("A", "B", "B − A", "95% interval")
UNLIKE = "≠"
EPISODES = {str(name): column for name, column in (MAIN | FURTHER).items()}
RULE_METRICS = ("accuracy", "selectivity", "selectivity_held_out", "selectivity_directed")


@options_of(
    "evaluation.compare:compare",
    "A B --data --categories-file --seed --queues --question-template --untrained",
)
def compare(as_json: Json = False, **options: Any) -> None:
    """Compare two files of saved answers: each figure's paired difference, with its interval."""
    if "question_template" in options:
        options["question_template"] = options["question_template"].replace(r"\n", "\n")
    run(lambda: routebench_dataset.compare(**options), _render, as_json)


def _render(result: CompareResult) -> Iterator[RenderableType]:
    for label, side in (("A", result["a"]), ("B", result["b"])):
        unanswered = f", with {side['unanswered']:,} unanswered" if side["unanswered"] else ""
        reported = f" ({', '.join(side['snapshots'])})" if side["snapshots"] else ""
        yield f"{label} is {marked(side['file'] + reported, side['marks'])}{unanswered}."
    rules, differences = result["benchmark"] == "rules", result["differences"]
    shown = (
        _rule_metrics(result)
        if rules
        else {name: own for name, own in EPISODES.items() if name in differences}
    )
    rows = [
        _row(heading + f" {UNLIKE}" * (name in result["unlike"]), differences[name], digits)
        for name, (heading, digits) in shown.items()
    ]
    yield table(f"Paired on {result['questions']:,} questions", ["Figure", *COLUMNS], rows)
    if parts := result["most_different"]:
        kind, digits = ("Categories", 2) if rules else ("Regimes", 3)
        leading = parts[0]["figure"]
        rows = [_row(part["name"], part, digits) for part in parts if part["figure"] == leading]
        title = f"{kind} that differ most in {leading}" + f" {UNLIKE}" * (leading in result["unlike"])
        yield table(title, ["", *COLUMNS], rows)
    if result["unlike"]:
        yield f"{UNLIKE} Not like for like: A and B were measured in different ways, which may explain it."
    yield from explained([*result["a"]["marks"], *result["b"]["marks"]])
    if not any(differences[name]["interval"] for name in shown):
        few = "categories" if rules else "episodes"
        yield f"There are too few {few} for an interval, so no difference is established."
    yield f"--json gives all {len(differences):,} figures."


def _rule_metrics(result: CompareResult) -> dict[str, tuple[str, int]]:
    """Each with its heading and digits. A condition starts with its leading metric."""
    by_condition: dict[str, list[str]] = {}
    for name in result["differences"]:
        if name.endswith(RULE_METRICS) and ".twins." not in name:
            by_condition.setdefault(name.rpartition(".")[0], []).append(name)
    return {
        name: (name, 2)
        for names in by_condition.values()
        for name in sorted(names, key=lambda name: name.removeprefix("untrained.") not in result["leading"])
    }


def _row(name: str, difference: Difference, digits: int) -> list[str]:
    values = difference["a"], difference["b"], difference["value"]
    return [name, *(figure(value, digits) for value in values), interval_text(difference["interval"], digits)]
