"""`routebench build`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run, table
from routebench_dataset.release.results import BuildResult


@options_of("publishing.datasets:build", "WHAT --out --config")
@options_of("episodes.build:build_episodes", "--seed --rows --workers --settings --overwrite")
@options_of(
    "rules.build:build_corpora",
    "--rule-set --categories-file --queues --layout --wording --paraphrases",
)
@options_of(
    "rules.build_bank:build_paraphrases",
    "--writer --model --categories --rounds --concurrency --dry-run",
)
def build(as_json: Json = False, **options: Any) -> None:
    """Write the datasets as Parquet folders that load_dataset reads."""
    run(lambda: routebench_dataset.build(**options), build_tables, as_json)


def build_tables(result: BuildResult) -> Iterator[RenderableType]:
    datasets = result["datasets"].values()
    rows = [
        [d["folder"], str(len(d["configs"])), f"{d['rows']:,}", f"{d['bytes'] / 1e6:,.1f}"] for d in datasets
    ]
    banks = [dataset for dataset in datasets if "writer" in dataset]
    dry_run = any(bank["dry_run"] for bank in banks)
    yield table("Would build" if dry_run else "Built", ["Folder", "Configs", "Rows", "MB"], rows)
    for bank in (bank for bank in banks if bank["writer"] == "anthropic"):
        yield (
            f"{'Would spend about' if dry_run else 'Spent'} {bank['calls']:,} calls to {bank['model']}: "
            f"{bank['input_tokens']:,} input and {bank['output_tokens']:,} output tokens."
        )
        if dry_run:
            yield f"With every round of replacements, at most {bank['calls_at_most']:,} calls."
        if bank.get("rejects"):
            yield f"{bank['rejects']:,} statements were rejected. The reasons are in {bank['journal']}."
