"""`routebench interpret`"""

from collections.abc import Iterator
from typing import Annotated

from rich.console import RenderableType
from typer import Argument, Option

from routebench_dataset.cli.options import Data, Device, Dtype, Json, Seed, TrustRemoteCode
from routebench_dataset.cli.output import run, table
from routebench_dataset.results.interpret import InterpretResult


def interpret(
    model: Annotated[str, Argument(help="builtin:tiny, or a folder or Hub id of our model or a stock one.")],
    config: Annotated[
        str | None,
        Option(help="pairwise, four_way or a _tiny twin.", show_default="the model's, or pairwise_tiny"),
    ] = None,
    limit: Annotated[
        int | None, Option(help="How many episodes to use.", show_default="3600, or 720 for a language model")
    ] = None,
    extra_queries: Annotated[
        bool, Option("--extra-queries", help="Give a language model the multi-query readout too.")
    ] = False,
    data: Data = None,
    seed: Seed = 0,
    device: Device = "auto",
    dtype: Dtype = "auto",
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Look for a route variable inside a model: probes, patching and steering, each with its controls."""
    from routebench_dataset.workflows.interpret_model import interpret_model

    def work() -> InterpretResult:
        return interpret_model(
            model,
            config=config,
            limit=limit,
            extra_queries=extra_queries,
            data=data,
            seed=seed,
            device=device,
            dtype=dtype,
            trust_remote_code=trust_remote_code,
        )

    run(work, _render, as_json)


def _render(result: InterpretResult) -> Iterator[RenderableType]:
    from routebench_dataset.report.interpret.tables import study_tables

    for own in study_tables(result):
        rows = [[str(cell or "–") for cell in row] for row in own.rows]
        yield table(own.title, own.columns, rows, own.text_columns)
    yield "--json adds every layer, and intervals for all figures. `routebench report` draws them."
