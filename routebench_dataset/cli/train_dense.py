"""`routebench train dense`"""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from rich.console import RenderableType
from typer import Option

from routebench_dataset.cli.options import Json
from routebench_dataset.cli.output import Result, figure, run, table
from routebench_dataset.cli.routing_tables import comparison_table
from routebench_dataset.errors import InputError


def _setting(help: str) -> Any:
    return Option(help=help, show_default="by size")


def dense(
    size: Annotated[str, Option(help="tiny, 44m, 89m, 167m, 306m or 612m.")] = "tiny",
    out: Annotated[
        Path | None,
        Option(help="The run's folder. A stopped run resumes.", show_default="runs/dense-SIZE-seedN"),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Seeds the weights and the training episodes.")] = 0,
    encoding: Annotated[str | None, _setting("tokens, a text model as in the paper, or rows.")] = None,
    config: Annotated[list[str] | None, _setting("A stream to train on; repeat for more.")] = None,
    steps: Annotated[int | None, _setting("Optimizer steps.")] = None,
    batch_size: Annotated[int | None, _setting("Episodes a step, over all processes.")] = None,
    optimizer: Annotated[str | None, _setting("adamw or muon.")] = None,
    experts: Annotated[int | None, Option(help="Make it a mixture of this many experts.")] = None,
    top_k: Annotated[
        int | None, Option(help="The experts that work on a position.", show_default="1")
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any other setting, such as context=2048 or loss=all; repeat for more.",
        ),
    ] = None,
    device: Annotated[str, Option(help="auto, cpu, cuda or mps.")] = "auto",
    as_json: Json = False,
) -> None:
    """Train a dense or mixture-of-experts transformer from scratch on RouteBench, and score it."""
    from routebench_dataset.training.run import is_main_process
    from routebench_dataset.workflows.train_dense import train_dense

    options = {"encoding": encoding, "configs": config, "steps": steps, "batch_size": batch_size}
    options |= {"optimizer": optimizer, "experts": experts, "top_k": top_k}
    given = {name: value for name, value in options.items() if value is not None}
    given |= _parse(settings or [], taken={*given, "size", "out", "seed", "device"})
    folder = out or Path("runs", f"dense-{size}-seed{seed}")

    def work() -> Result:
        return train_dense(folder, size=size, seed=seed, device=device, **given)

    if is_main_process():
        run(work, lambda result: _render(result, folder), as_json)
    else:
        work()


def _parse(assignments: list[str], taken: set[str]) -> dict[str, Any]:
    """Values are TOML, and a word needs no quotes."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        name, _, inner = path.strip().partition(".")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}.")
        if name in taken or (name in values and not (inner and isinstance(values[name], dict))):
            raise InputError(f"{name} is given twice, or has an option of its own.")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        values[name] = values.get(name, {}) | {inner: value} if inner else value
    return values


def _render(result: Result, folder: Path) -> Iterator[RenderableType]:
    for config, scores in result["routing"].items():
        yield comparison_table(
            {"model": scores, "true target": result["true_target"][config]}, f"{config}/test"
        )
    if result["experts"]:
        rows = [
            [
                config,
                figure(own["expert_purity"], 1),
                figure(own["chance_purity"], 1),
                figure(own["expert_mi"], 2),
            ]
            for config, own in result["experts"].items()
        ]
        yield table("Experts at the query", ["Config", "Purity", "Chance", "MI"], rows)
    if identical := result.get("identical_nuisance_pairs"):
        yield f"{identical:.0f}% of nuisance pairs are one input to this model, and so must agree."
    for name, reason in result["not_scored"].items():
        yield f"Not scored on {name}. {reason}"
    yield f"The model ({result['parameters']:,} parameters) and its results are in {folder}."
