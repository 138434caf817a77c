"""`routebench interpret`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run, table
from routebench_dataset.interpret.results import InterpretResult


@options_of(
    "interpret.run:interpret_model",
    "MODEL --config --limit --extra-queries --learned --steps --fits --layer --data --seed",
)
@options_of("models.load:ModelOptions", "--device --dtype --trust-remote-code")
def interpret(as_json: Json = False, **options: Any) -> None:
    """Look for a route variable inside a model: probes, patching and steering, each with its controls."""
    run(lambda: routebench_dataset.interpret_model(**options), _render, as_json)


def _render(result: InterpretResult) -> Iterator[RenderableType]:
    from routebench_dataset.interpret.tables import study_tables

    for own in study_tables(result):
        rows = [[str(cell or "–") for cell in row] for row in own.rows]
        yield table(own.title, own.columns, rows, own.text_columns)
    yield "--json adds every layer, and intervals for all figures. `routebench report` draws them."
