"""`routebench demo`"""

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.build import build_tables
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, figure, run, show, table
from routebench_dataset.cli.report import answer_lines
from routebench_dataset.cli.routing_tables import comparison_table, oracle_gap, solver_table
from routebench_dataset.interpret.results import InterpretResult
from routebench_dataset.results.selectivity import MetricName, SelectivityScores, conditions_of


@options_of("quickstart:demo", "--out --model")
def demo(as_json: Json = False, **options: Any) -> None:
    """Run the whole pipeline, small: build, score, train and score again. No network or GPU needed."""
    stdout = sys.stdout

    def print_stage(name: str, result: Any) -> None:
        with redirect_stdout(stdout):
            show(_render_stage(name, result))

    run(
        lambda: routebench_dataset.demo(**options, on_stage=None if as_json else print_stage),
        lambda result: result["skipped"].values(),
        as_json,
    )


def _render_stage(name: str, result: Any) -> Iterator[RenderableType]:
    if name == "build":
        yield from build_tables(result) if result["datasets"] else ["The datasets are already built."]
    elif name == "solvers":
        yield solver_table(result)
        yield oracle_gap(result)
    elif name == "tiny":
        for part in (result, result["paired"]):
            yield comparison_table(part["scores"], f"A small transformer on {part['config']}")
    elif name == "inside":
        yield _inside_summary(result)
    elif name == "rules":
        yield _before_and_after(result["before"], result["after"])
        yield result["after"]["reading"]
        yield f"Ask it more: routebench eval rules {result['adapter']}"
    elif name == "report":
        yield from answer_lines(result)
        yield f"The report is {result['page']}"
    yield ""


def _before_and_after(before: SelectivityScores, after: SelectivityScores) -> RenderableType:
    keys: tuple[MetricName, ...] = ("selectivity", "selectivity_held_out", "accuracy")
    trained = conditions_of(after)
    rows = [
        [name, *(f"{figure(own[key], 2)} → {figure(trained[name][key], 2)}" for key in keys)]
        for name, own in conditions_of(before).items()
    ]
    return table("Before → after training", ["Condition", "Selectivity", "Held out", "Accuracy"], rows)


def _inside_summary(result: InterpretResult) -> str:
    route, permuted = (figure(result["probes"][name]["peak_auc"], 2) for name in ("route", "permuted"))
    matched, control = (
        figure(result["patching"]["conditions"][name]["single"]["target_flip"], 1)
        for name in ("matched", "same_route")
    )
    return (
        f"A probe reads the route at AUC {route} (permuted labels: {permuted}). "
        f"Patching it flips {matched}% of routes to the target (same-route control: {control}%)."
    )
