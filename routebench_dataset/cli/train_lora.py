"""`routebench train lora`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from rich.console import RenderableType
from typer import Option

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, figure, run, table
from routebench_dataset.cli.selectivity_tables import selectivity_tables
from routebench_dataset.training.results import LoraResult


@options_of(
    "training.lora.recipe:train_lora",
    "--model --out --categories --docs --seed --layout --wording --data --data-seed --corpus "
    "--rule-set --categories-file --leave-out --mask --condition --score-checkpoints --perplexity-text "
    "--dtype --device --trust-remote-code --allow",
)
@options_of(
    "training.lora.settings:LoraSettings",
    "--steps --epochs --batch-size --learning-rate --checkpoints --keep-optimizer",
)
@options_of("training.runtime:Runtime", "--report-to")
def lora(
    settings: Annotated[
        Path | None, Option(help="A TOML file with the keys of a recipe's [training]. A flag wins over it.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train one LoRA adapter on Cedar/Birch, reload it and score it. The same command resumes."""
    from_file = _read_settings(settings) if settings else {}
    if "steps" in options or "epochs" in options:  # either flag replaces both keys
        from_file |= {"steps": None, "epochs": None}
    run(lambda: routebench_dataset.train_lora(**from_file | options), _render, as_json)


def _read_settings(path: Path) -> dict[str, Any]:
    """The file is checked here, so that it cannot give the function's other arguments."""
    from routebench_dataset.files import read_toml, validate
    from routebench_dataset.training.lora.settings import LoraSettings
    from routebench_dataset.training.runtime import LoraRuntime

    values = read_toml(path)
    settings, runtime_values = LoraRuntime.separate(values)
    validate(LoraSettings, settings, str(path))
    validate(LoraRuntime, runtime_values, str(path))
    return values


def _render(result: LoraResult) -> Iterator[RenderableType]:
    if result["scores"]:
        yield from selectivity_tables(result["scores"], f"{result['name']} ({result['model']['dtype']})")
    if curve := result.get("checkpoint_scores"):
        rows = [[str(point["step"]), *map(figure, point["summary"].values())] for point in curve]
        yield table("Scores by step", ["Step", *curve[0]["summary"]], rows, text_columns=0)
    for split in result.get("out_of_memory", ()):
        yield f"Step {split['step']} ran out of memory, and was split into {split['accumulation']} passes."
    perplexity = result["perplexity"]
    text = result["settings"]["scoring"]["perplexity_text"]
    yield f"Perplexity on {text}: {perplexity['base']:,.1f} before, {perplexity['adapter']:,.1f} after."
    yield f"The run is in {result['folder']}."
