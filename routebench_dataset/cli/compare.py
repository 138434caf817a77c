"""`routebench compare`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.options import Json
from routebench_dataset.cli.output import figure, interval_text, run, table
from routebench_dataset.cli.routing_tables import FURTHER, MAIN
from routebench_dataset.results.compare import CompareResult, Difference

COLUMNS = ("A", "B", "B − A", "95% interval")
RULE_FIGURES = ("accuracy", "selectivity", "selectivity_held_out", "selectivity_directed")


@options_of(
    "workflows.compare:compare",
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
        yield f"{label} is {side['file']}{unanswered}."
    rules = result["benchmark"] == "rules"
    rows = list(_rule_rows(result) if rules else _episode_rows(result))
    yield table(f"Paired on {result['questions']:,} questions", ["Figure", *COLUMNS], rows)
    if parts := result["most_different"]:
        kind, digits = ("Categories", 2) if rules else ("Regimes", 3)
        leading = parts[0]["figure"]
        rows = [_row(part["name"], part, digits) for part in parts if part["figure"] == leading]
        yield table(f"{kind} that differ most in {leading}", ["", *COLUMNS], rows)
    yield f"--json gives all {len(result['differences']):,} figures."


def _rule_rows(result: CompareResult) -> Iterator[list[str]]:
    for name, difference in result["differences"].items():
        if name.endswith(RULE_FIGURES) and ".twins." not in name:
            yield _row(name, difference, 2)


def _episode_rows(result: CompareResult) -> Iterator[list[str]]:
    for name, (heading, digits) in (MAIN | FURTHER).items():
        if difference := result["differences"].get(name):
            yield _row(heading, difference, digits)


def _row(name: str, difference: Difference, digits: int) -> list[str]:
    values = difference["a"], difference["b"], difference["value"]
    return [name, *(figure(value, digits) for value in values), interval_text(difference["interval"], digits)]
