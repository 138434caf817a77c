"""The `routebench` command."""

import os
import sys
from io import TextIOWrapper
from typing import Annotated

from typer import Exit, Option, Typer

from routebench_dataset import __version__
from routebench_dataset.cli import (
    attribute,
    baselines,
    browse,
    build,
    compare,
    demo,
    evaluate,
    evaluate_attribution,
    export,
    interpret,
    push,
    report,
    retrain,
    sweep,
    train_dense,
    train_lora,
    train_pocket,
    verify,
)
from routebench_dataset.cli.declared import add_command
from routebench_dataset.errors import InputError
from routebench_dataset.machine import shorten_spinning


def _group(summary: str) -> Typer:
    return Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


app = _group("Did the model learn a rule or a look-up table? Build, train on and score two benchmarks.")
for command in (
    demo.demo,
    build.build,
    verify.verify,
    baselines.baselines,
    compare.compare,
    sweep.sweep,
    attribute.attribute,
    retrain.retrain,
    interpret.interpret,
    report.report,
    browse.browse,
    export.export,
    push.push,
):
    add_command(app, command)

train = _group("Train one model.")
add_command(train, train_lora.lora)
add_command(train, train_dense.dense)
add_command(train, train_pocket.pocket)
app.add_typer(train, name="train")

scoring = _group("Score a model, or an attribution method.")
add_command(scoring, evaluate.rules)
add_command(scoring, evaluate.episodes)
add_command(scoring, evaluate_attribution.attribution)
app.add_typer(scoring, name="eval")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(__version__)
        raise Exit


def main(args: list[str] | None = None) -> None:
    # Libraries read these when they are imported. The user's own values win.
    shorten_spinning()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if isinstance(sys.stdout, TextIOWrapper):  # a table must not crash a console that lacks its characters
        sys.stdout.reconfigure(errors="replace")
    try:
        app(args, prog_name="routebench")
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
