"""`routebench build`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rich.console import RenderableType
from typer import Argument, Option

import routebench_dataset
from routebench_dataset.cli.options import CategoriesFile, Json, Layout, Queues, Seed, Wording
from routebench_dataset.cli.output import Result, run, table


def build(
    what: Annotated[
        str | None, Argument(help="episodes, paraphrases or corpora.", show_default="all")
    ] = None,
    out: Annotated[Path, Option(help="The folder that gets a subfolder for each dataset.")] = Path(),
    config: Annotated[list[str] | None, Option(help="Build only this config; repeat for more.")] = None,
    seed: Seed = 0,
    rows: Annotated[int | None, Option(help="Episodes: the rows of each split.")] = None,
    workers: Annotated[
        int | None, Option(min=1, help="Episodes: threads. The bytes do not depend on it.")
    ] = None,
    settings: Annotated[
        Path | None, Option(help="Episodes: a TOML file of generator and solver settings.")
    ] = None,
    categories_file: CategoriesFile = None,
    queues: Queues = None,
    layout: Layout = None,
    wording: Wording = None,
    paraphrases: Annotated[
        str | None, Option(help="Corpora: a bank's folder or Hub id.", show_default="frames")
    ] = None,
    writer: Annotated[
        str | None, Option(help="Paraphrases: frames or anthropic.", show_default="frames")
    ] = None,
    model: Annotated[str | None, Option(help="Paraphrases: the Anthropic model.")] = None,
    categories: Annotated[int | None, Option(help="Paraphrases: only for the first few categories.")] = None,
    rounds: Annotated[int | None, Option(help="Paraphrases: the most requests for a category.")] = None,
    concurrency: Annotated[int | None, Option(help="Paraphrases: the most calls at once.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Paraphrases: say what would be written and spent, and do nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the datasets as Parquet folders that load_dataset reads."""
    run(
        lambda: routebench_dataset.build(
            what,
            out,
            configs=config,
            seed=seed,
            rows=rows,
            workers=workers,
            settings=settings,
            categories_file=categories_file,
            queues=queues,
            layout=layout,
            wording=wording,
            paraphrases=paraphrases,
            writer=writer,
            model=model,
            categories=categories,
            rounds=rounds,
            concurrency=concurrency,
            dry_run=dry_run or None,
        ),
        build_tables,
        as_json,
    )


def build_tables(result: Result) -> Iterator[RenderableType]:
    datasets = result["datasets"].values()
    rows = [
        [d["folder"], str(len(d["configs"])), f"{d['rows']:,}", f"{d['bytes'] / 1e6:,.1f}"] for d in datasets
    ]
    dry_run = any(dataset.get("dry_run") for dataset in datasets)
    yield table("Would build" if dry_run else "Built", ["Folder", "Configs", "Rows", "MB"], rows)
    for bank in (dataset for dataset in datasets if dataset.get("writer") == "anthropic"):
        yield (
            f"{'Would spend about' if dry_run else 'Spent'} {bank['calls']:,} calls to {bank['model']}: "
            f"{bank['input_tokens']:,} input and {bank['output_tokens']:,} output tokens."
        )
        if dry_run:
            yield f"With every round of replacements, at most {bank['calls_at_most']:,} calls."
        if bank.get("rejects"):
            yield f"{bank['rejects']:,} statements were rejected. The reasons are in {bank['journal']}."
