"""`routebench retrain`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from rich.console import RenderableType
from typer import Option

import routebench_dataset
from routebench_dataset.attribution.results import CategoryEffects, RetrainResult
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, figure, interval_text, run, table


@options_of(
    "attribution.retrain:retrain",
    "RUN --subsets --by-category --keep --shuffles --seed --data --base --workers --trust-remote-code",
)
def retrain(
    slurm: Annotated[
        Path | None, Option(help="Submit an array, with submitit's parameters from this TOML file.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a run again on subsets, as ground truth for attribution. The same command resumes."""
    from routebench_dataset.files import read_toml

    run(
        lambda: routebench_dataset.retrain(slurm=read_toml(slurm) if slurm else None, **options),
        _render,
        as_json,
    )


def _render(result: RetrainResult) -> Iterator[RenderableType]:
    yield (
        f"{result['finished']:,} of {result['subsets']:,} subsets of {result['run']} are retrained, "
        f"{result['shuffles']} times each, in {result['file']}."
    )
    if jobs := result.get("submitted"):
        yield f"Submitted {', '.join(jobs)} for the rest."
    if "effects" in result:
        yield from _effects(result["effects"])
    elif (ceiling := result.get("ceiling")) is not None:
        yield f"The retrained models answer {result['accuracy']:.0%} of the queries rightly."
        yield f"The ceiling of LDS is {ceiling:z.2f}: that is how well one retraining predicts another."


def _effects(effects: CategoryEffects) -> Iterator[RenderableType]:
    rows = [["Nothing", figure(effects["accuracy"], 2), figure(effects["log_odds"], 1), "", ""]]
    for name, effect in (
        ("The query's own category", effects["without_own"]),
        ("One with the same properties", effects["without_alike"]),
        ("Any other", effects["without_other"]),
    ):
        if effect:
            levels = figure(effect["accuracy"], 2), figure(effect["log_odds"], 1)
            rows.append(
                [name, *levels, figure(effect["change"], 1), interval_text(effect["change_interval"], 1)]
            )
    yield table(
        "Retrained without a category", ["Left out", "Accuracy", "Log-odds", "Change", "95% interval"], rows
    )
    yield f"For {effects['own_matters_most']:.0%} of the queries, no category matters more than their own."
