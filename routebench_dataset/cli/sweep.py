"""`routebench sweep`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rich.console import RenderableType
from typer import Exit, Option

import routebench_dataset
from routebench_dataset.cli import output
from routebench_dataset.cli.options import Data, DryRun, FreeDisk, Json, Public, TrustRemoteCode
from routebench_dataset.cli.output import Result
from routebench_dataset.report.sweep_table import LEGEND, cell_rows

FIGURES_A_TABLE = 4  # what a terminal has room for


def sweep(
    recipe: Annotated[
        str | None, Option(help="paper, laptop, smoke, dense-paper, or your own TOML file.")
    ] = None,
    out: Annotated[Path | None, Option(help="The sweep's folder.", show_default="runs/RECIPE")] = None,
    data: Data = None,
    dry_run: DryRun = False,
    table: Annotated[bool, Option("--table", help="Show what has finished, and train nothing.")] = False,
    show_recipe: Annotated[bool, Option("--show-recipe", help="Print the recipe, to copy and edit.")] = False,
    workers: Annotated[
        int | None, Option(min=1, help="Processes or Slurm tasks.", show_default="one a GPU")
    ] = None,
    slurm: Annotated[
        Path | None, Option(help="Submit an array, with submitit's parameters from this TOML file.")
    ] = None,
    push: Annotated[str | None, Option(help="Upload each finished run to this model repo.")] = None,
    public: Public = False,
    free_disk: FreeDisk = False,
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Train, score and archive a recipe's runs. The same command resumes. Exits with 1 if a run failed."""
    from routebench_dataset.files import read_text, read_toml

    if show_recipe:
        from routebench_dataset.sweeps.recipes import recipe_path

        print(read_text(recipe_path(recipe or "paper")), end="")
        return
    result = output.run(
        lambda: routebench_dataset.sweep(
            recipe,
            out,
            data=data,
            dry_run=dry_run,
            table=table,
            workers=workers,
            slurm=read_toml(slurm) if slurm else None,
            push=push,
            public=public,
            free_disk=free_disk,
            trust_remote_code=trust_remote_code,
        ),
        _render_plan if dry_run else _render,
        as_json,
    )
    if result.get("failed") and not (table or slurm):
        raise Exit(1)


def _render_plan(result: Result) -> Iterator[RenderableType]:
    rows = [
        [run["name"], *(f"{run[key]:,}" for key in ("steps", "checkpoints", "tokens"))]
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


def _render(result: Result) -> Iterator[RenderableType]:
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
