"""`routebench sweep`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, cast

from rich.console import RenderableType
from typer import Exit, Option

import routebench_dataset
from routebench_dataset.cli import output
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.options import Json
from routebench_dataset.formats import Format
from routebench_dataset.report.sweep_table import LEGEND, cell_rows
from routebench_dataset.results.sweeps import SweepEstimate, SweepStatus

FIGURES_A_TABLE = 4  # what a terminal has room for


@options_of(
    "workflows.sweep:sweep",
    "--recipe --out --data --dry-run --table --workers --push --public --free-disk --trust-remote-code",
)
def sweep(
    slurm: Annotated[
        Path | None, Option(help="Submit an array, with submitit's parameters from this TOML file.")
    ] = None,
    show_recipe: Annotated[bool, Option("--show-recipe", help="Print the recipe, to copy and edit.")] = False,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train, score and archive a recipe's runs. The same command resumes. Exits with 1 if a run failed."""
    from routebench_dataset.files import read_text, read_toml
    from routebench_dataset.sweeps.recipes import recipe_path

    if show_recipe:
        print(read_text(recipe_path(options.get("recipe", "paper"))), end="")
        return
    result = output.run(
        lambda: routebench_dataset.sweep(slurm=read_toml(slurm) if slurm else None, **options),
        _render,
        as_json,
    )
    if result.get("failed") and not ("table" in options or slurm):
        raise Exit(1)


def _render(result: SweepStatus | SweepEstimate) -> Iterator[RenderableType]:
    if result["kind"] == Format.SWEEP_ESTIMATE.kind:
        return _render_estimate(cast(SweepEstimate, result))
    return _render_status(cast(SweepStatus, result))


def _render_estimate(result: SweepEstimate) -> Iterator[RenderableType]:
    rows = [
        [run["name"], *(f"{count:,}" for count in (run["steps"], run["checkpoints"], run["tokens"]))]
        for run in result["runs"]
    ]
    yield output.table("Runs", ["Name", "Steps", "Checkpoints", "Tokens (about)"], rows)
    yield (
        f"{len(rows)} runs, {result['steps']:,} steps, {result['checkpoints']:,} checkpoints, "
        f"about {result['tokens']:,} tokens."
    )
    if result["bytes"] is None:
        yield "The archive's size is unknown until the model is on this machine."
    else:
        yield f"The archive's weights will take about {result['bytes'] / 1e9:,.2f} GB."


def _render_status(result: SweepStatus) -> Iterator[RenderableType]:
    yield f"{result['finished']} of {result['planned']} runs have finished in {result['folder']}."
    headings, rows = cell_rows(result["cells"])
    labels = headings.index("seeds") + 1
    for start in range(labels, max(len(headings), labels + 1), FIGURES_A_TABLE):
        heading, *cells = (
            [*row[:labels], *row[start : start + FIGURES_A_TABLE]] for row in (headings, *rows)
        )
        yield output.table("", heading, cells, labels - 1)
    yield LEGEND
    for failure in result["failed"]:
        yield f"{failure['name']} failed: {failure['error']}"
    if "submitted" in result:
        yield f"Submitted {', '.join(result['submitted'])}. Follow them with --table."
    if "archive" in result:
        yield f"{result['archive']['runs']} runs are in {result['archive']['repo']}, and their hashes match."
