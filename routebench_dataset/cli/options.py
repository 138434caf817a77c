"""Options that several commands share."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]
Data = Annotated[
    str | None,
    Option(help="The folder that `build --out` named, or a Hub namespace.", show_default="made as needed"),
]
Seed = Annotated[int, Option(min=0, help="The seed of the data.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and do nothing.")]
