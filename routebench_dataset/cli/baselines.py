"""`routebench baselines`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rich.console import RenderableType
from typer import Option

from routebench_dataset.cli.options import Data, Json, Seed
from routebench_dataset.cli.output import run
from routebench_dataset.cli.routing_tables import comparison_table, oracle_gap, solver_table
from routebench_dataset.results.routing import BaselinesResult


def baselines(
    config: Annotated[str, Option(help="The RouteBench config to score on.")] = "pairwise",
    data: Data = None,
    only: Annotated[
        list[str] | None, Option(help="A baseline to run; repeat for more.", show_default="all")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Use at most this many rows of each split.")] = None,
    seed: Seed = 0,
    settings: Annotated[Path | None, Option(help="A TOML file of generator and solver settings.")] = None,
    as_json: Json = False,
) -> None:
    """Score the fixed solvers, mixtures, routers and reference rows on RouteBench."""
    from routebench_dataset.workflows.baselines import baselines as score

    run(lambda: score(config, data, only=only, limit=limit, seed=seed, settings=settings), _render, as_json)


def _render(result: BaselinesResult) -> Iterator[RenderableType]:
    scores = result["baselines"]
    any_score = next(iter(scores.values()))
    yield solver_table(any_score)
    yield comparison_table(scores, f"Baselines on {result['config']}")
    for variant in any_score["per_variant"]:
        yield comparison_table(
            {name: score["per_variant"][variant] for name, score in scores.items()}, variant
        )
    yield oracle_gap(any_score)
    if result["skipped"]:
        yield f"Skipped {', '.join(result['skipped'])}. {next(iter(result['skipped'].values()))}"
