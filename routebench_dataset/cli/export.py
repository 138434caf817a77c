"""`routebench export`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run
from routebench_dataset.training.results import ExportResult


@options_of(
    "publishing.export:export", "SOURCE --out --format --run --checkpoint --dtype --base --trust-remote-code"
)
def export(as_json: Json = False, **options: Any) -> None:
    """Write a LoRA run as a merged model, or as an adapter for vLLM."""
    run(lambda: routebench_dataset.export(**options), _render, as_json)


def _render(result: ExportResult) -> Iterator[RenderableType]:
    form = "an adapter for vLLM" if result["format"] == "vllm" else f"a merged model in {result['dtype']}"
    yield (
        f"{result['folder']} holds step {result['step']:,} of {result['run']}, as {form} "
        f"({result['bytes'] / 1e6:,.1f} MB). Its README.md shows how to load it."
    )
    yield (
        f"Read back, its logits are within {result['export_difference']:.2g} of the run's. "
        f"The adapter moves them by up to {result['adapter_effect']:.2g}."
    )
