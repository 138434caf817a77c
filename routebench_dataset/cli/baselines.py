"""`routebench baselines`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run
from routebench_dataset.cli.routing_tables import comparison_table, oracle_gap, solver_table
from routebench_dataset.results.routing import BaselinesResult


@options_of("evaluation.baselines:baselines", "--config --data --only --limit --seed --settings")
def baselines(as_json: Json = False, **options: Any) -> None:
    """Score the fixed solvers, mixtures, routers and reference rows on RouteBench."""
    run(lambda: routebench_dataset.baselines(**options), _render, as_json)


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
