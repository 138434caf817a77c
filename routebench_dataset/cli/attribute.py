"""`routebench attribute`"""

from collections.abc import Iterator
from shlex import quote
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.attribution.results import AttributeResult
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run


@options_of("attribution.attribute:attribute", "RUN --method --out --data --overwrite")
@options_of(
    "attribution.methods.options:MethodOptions",
    "--seed --base --memory --batch-tokens --device --dtype --trust-remote-code",
)
def attribute(as_json: Json = False, **options: Any) -> None:
    """Score how much each of a run's documents helps its answer to each query."""
    run(lambda: routebench_dataset.attribute(**options), lambda done: _render(done, options), as_json)


def _render(result: AttributeResult, options: dict[str, Any]) -> Iterator[RenderableType]:
    yield (
        f"Wrote {result['out']}: {result['method']} scores of {result['queries']:,} queries × "
        f"{result['documents']:,} documents, in {result['seconds']:.1f} s."
    )
    data = f" --data {quote(options['data'])}" if "data" in options else ""
    yield f"Next: routebench eval attribution {quote(result['out'])} --run {quote(result['run'])}{data}"
