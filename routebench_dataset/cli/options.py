"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]
Data = Annotated[
    str | None,
    Option(help="The folder that `build --out` named, or a Hub namespace.", show_default="made as needed"),
]
Seed = Annotated[int, Option(min=0, help="The seed of the data.")]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and do nothing.")]
CategoriesFile = Annotated[
    Path | None, Option(help="Your own categories: TOML, CSV or CATT's rules.jsonl.", show_default="built in")
]
Queues = Annotated[tuple[str, str] | None, Option(help="The two queue names.", show_default="Cedar Birch")]
Layout = Annotated[str | None, Option(help="log8, all_first, two_sided or rule_first.", show_default="log8")]
Wording = Annotated[
    str | None, Option(help="The rule's wording: paraphrased or fixed.", show_default="paraphrased")
]
Conditions = Annotated[
    list[str] | None,
    Option(
        "--condition",
        help="direct, cloze, gold, self, retrieval_property, retrieval_rule, gold_reversed. Repeatable.",
        show_default="all but gold_reversed",
    ),
]
Device = Annotated[str, Option(help="auto, cpu, cuda or mps.")]
Dtype = Annotated[str, Option(help="auto means bfloat16 on a GPU that has it, and float32 elsewhere.")]
TrustRemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run code that comes with the model.")]
Public = Annotated[bool, Option("--public", help="Allow a public repo. A new one is otherwise private.")]
FreeDisk = Annotated[bool, Option("--free-disk", help="Remove a run's weights once the Hub's hashes match.")]
