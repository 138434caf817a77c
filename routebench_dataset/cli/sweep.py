"""`routebench sweep`"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

import routebench_dataset
from routebench_dataset.cli import output
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json
from routebench_dataset.cli.sweep_tables import render_check, render_estimate, render_scores, render_status
from routebench_dataset.formats import Format


@options_of(
    "sweeps.sweep:sweep",
    "--recipe --out --data --only --dry-run --check --table --workers --device --push --public "
    "--free-disk --report-to --trust-remote-code",
)
def sweep(
    status: Annotated[bool, Option("--status", help="As --table, without the scores.")] = False,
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
    from routebench_dataset.sweeps.sweep import refuse_no_effect

    if show_recipe:
        own = {"status": status, "slurm": slurm, "json": as_json}
        others = [*(name for name in options if name != "recipe"), *filter(own.get, own)]
        refuse_no_effect(others, "beside --show-recipe")
        print(read_text(recipe_path(options.get("recipe", "paper"))), end="")
        return
    if status and "table" in options:
        refuse_no_effect(["status"], "beside --table")
    renderers: dict[str, Callable[..., Any]] = {
        Format.SWEEP_ESTIMATE.kind: render_estimate,
        Format.SWEEP_CHECK.kind: render_check,
        Format.SWEEP_STATUS.kind: render_status if status else render_scores,
    }
    options |= {"table": True} if status else {}
    result = output.run(
        lambda: routebench_dataset.sweep(slurm=read_toml(slurm) if slurm else None, **options),
        lambda result: renderers[result["kind"]](result),
        as_json,
    )
    if "table" not in options and _went_wrong(result):
        raise Exit(1)


def _went_wrong(result: Mapping[str, Any]) -> bool:
    """An earlier failure does not count if its run was only submitted, or was not chosen this time."""
    if "passed" in result:
        return not result["passed"]
    failed = {failure["name"] for failure in result.get("failed", ())}
    return "submitted" not in result and not failed.isdisjoint(result.get("only", failed))
