"""`routebench train lora`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rich.console import RenderableType
from typer import Option

import routebench_dataset
from routebench_dataset.cli.options import (
    CategoriesFile,
    Conditions,
    Data,
    Device,
    Dtype,
    Json,
    Layout,
    TrustRemoteCode,
    Wording,
)
from routebench_dataset.cli.output import Result, run
from routebench_dataset.cli.selectivity_tables import selectivity_tables


def lora(
    model: Annotated[str, Option(help="The base model: a folder or a Hub id.")],
    out: Annotated[Path | None, Option(help="The run's folder.", show_default="runs/NAME")] = None,
    categories: Annotated[
        int | None, Option(min=1, help="Categories to train on.", show_default="25")
    ] = None,
    docs: Annotated[int | None, Option(min=1, help="Documents a category.", show_default="10")] = None,
    seed: Annotated[int, Option(min=0, help="The seed of the shuffle.")] = 1001,
    layout: Layout = None,
    wording: Wording = None,
    data: Data = None,
    data_seed: Annotated[
        int | None, Option(min=0, help="The seed that draws the rules.", show_default="0")
    ] = None,
    corpus: Annotated[
        str | None, Option(help="Any file or dataset with a text column, to train on instead.")
    ] = None,
    categories_file: CategoriesFile = None,
    leave_out: Annotated[
        list[str] | None, Option(help="A document id, or a file of them; repeat for more.")
    ] = None,
    settings: Annotated[
        Path | None, Option(help="A TOML file with the keys of a recipe's [training].")
    ] = None,
    steps: Annotated[int | None, Option(show_default="1000")] = None,
    epochs: Annotated[float | None, Option(help="Instead of --steps.")] = None,
    batch_size: Annotated[int | None, Option(show_default="10")] = None,
    learning_rate: Annotated[float | None, Option(show_default="3e-4")] = None,
    checkpoints: Annotated[
        int | None, Option(help="Evenly spaced adapters to keep.", show_default="0")
    ] = None,
    keep_optimizer: Annotated[
        bool, Option("--keep-optimizer", help="Keep its state with each adapter.")
    ] = False,
    condition: Conditions = None,
    perplexity_text: Annotated[
        str | None, Option(help="A file or dataset of general text.", show_default="built in")
    ] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    trust_remote_code: TrustRemoteCode = False,
    as_json: Json = False,
) -> None:
    """Train one LoRA adapter on Cedar/Birch, reload it and score it. The same command resumes."""
    from routebench_dataset.files import read_settings
    from routebench_dataset.rules import DEFAULT_CONDITIONS
    from routebench_dataset.training.lora.settings import LoraSettings

    values = read_settings(settings, LoraSettings).model_dump(exclude_unset=True) if settings else {}
    if (steps, epochs) != (None, None):
        values |= {"steps": steps, "epochs": epochs}
    flags = {
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "checkpoints": checkpoints,
        "keep_optimizer": keep_optimizer or None,
    }
    run(
        lambda: routebench_dataset.train_lora(
            model,
            out,
            categories=categories,
            docs=docs,
            seed=seed,
            layout=layout,
            wording=wording,
            data=data,
            data_seed=data_seed,
            corpus=corpus,
            categories_file=categories_file,
            leave_out=leave_out or (),
            conditions=condition or DEFAULT_CONDITIONS,
            perplexity_text=perplexity_text,
            device=device,
            dtype=dtype,
            trust_remote_code=trust_remote_code,
            **values | {name: value for name, value in flags.items() if value is not None},
        ),
        _render,
        as_json,
    )


def _render(result: Result) -> Iterator[RenderableType]:
    if result["scores"]:
        yield from selectivity_tables(result["scores"], f"{result['name']} ({result['model']['dtype']})")
    perplexity = result["perplexity"]
    yield f"Perplexity on general text: {perplexity['base']:,.1f} before, {perplexity['adapter']:,.1f} after."
    yield f"The run is in {result['folder']}."
