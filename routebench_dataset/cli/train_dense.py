"""`routebench train dense`"""

import tomllib
from collections.abc import Iterator
from typing import Annotated, Any, cast

from rich.console import RenderableType
from typer import Option

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, figure, run, table
from routebench_dataset.cli.routing_tables import comparison_table
from routebench_dataset.errors import InputError
from routebench_dataset.results.routing import Summary
from routebench_dataset.statistics import Value
from routebench_dataset.training.results import DenseResult


@options_of("training.dense.run:train_dense", "--size --out --seed --device")
@options_of(
    "training.dense.settings:DenseSettings",
    "--encoding --config --steps --batch-size --optimizer --experts --top-k",
    preset=True,  # by the size
)
@options_of("training.runtime:Runtime", "--report-to")
def dense(
    assignments: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="NAME=VALUE",
            help="Any other setting, such as context=2048 or loss=all; repeat for more.",
        ),
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train a dense or mixture-of-experts transformer from scratch on RouteBench, and score it."""
    options |= _parse(assignments or [], taken={*options, "size", "out", "seed", "device"})
    run(lambda: routebench_dataset.train_dense(**options), _render, as_json)


def _parse(assignments: list[str], taken: set[str]) -> dict[str, Any]:
    """Values are TOML, and a word needs no quotes."""
    from routebench_dataset.files import parse_toml

    values: dict[str, Any] = {}
    for assignment in assignments:
        path, equals, text = assignment.partition("=")
        name, _, inner = path.strip().partition(".")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}.")
        if name in taken or (name in values and not (inner and isinstance(values[name], dict))):
            raise InputError(f"{name} is given twice, or has an option of its own.")
        try:
            value = parse_toml(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            value = text
        except ValueError as error:
            raise InputError(f"Cannot read --set {name}: {error}.") from None
        values[name] = values.get(name, {}) | {inner: value} if inner else value
    return values


def _render(result: DenseResult) -> Iterator[RenderableType]:
    for config, scores in result["routing"].items():
        # The true target has only its route figures, and the table leaves the others blank.
        truth = cast(Summary[Value], result["true_target"][config])
        yield comparison_table({"model": scores, "true target": truth}, f"{config}/test")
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
    yield f"The model ({result['parameters']:,} parameters) and its results are in {result['folder']}."
