"""`routebench train pocket`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, figure, run, table
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.training.results import PocketResult


@options_of("training.pocket.run:train_pocket", "--out --seed")
@options_of("training.pocket.run:PocketSettings", "--steps --test-categories")
def pocket(as_json: Json = False, **options: Any) -> None:
    """Pre-train the small language model that comes as builtin:pocket. The same command resumes."""
    run(lambda: routebench_dataset.train_pocket(**options), _render, as_json)


def _render(result: PocketResult) -> Iterator[RenderableType]:
    rows = [
        [str(row["rule_seed"]), *(figure(value, 2) for value in (row["direct"], row["cloze"], row["gold"]))]
        for row in result["untaught"]
    ]
    yield table("Selectivity before it is taught", ["Seed of the rules", "direct", "cloze", "gold"], rows)
    yield f"The model ({result['parameters']:,} parameters) is {Path(result['folder'], FINAL_MODEL)}."
