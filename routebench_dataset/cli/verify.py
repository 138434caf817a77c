"""`routebench verify`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from typer import Exit

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run, table
from routebench_dataset.cli.selectivity_tables import selectivity_table
from routebench_dataset.release.results import Check, VerifyResult


@options_of("publishing.datasets:verify", "FOLDER")
def verify(as_json: Json = False, **options: Any) -> None:
    """Check checksums, schema and the benchmark's guarantees. Exits with 1 if a check fails."""
    if not run(lambda: routebench_dataset.verify(**options), _render, as_json)["passed"]:
        raise Exit(1)


def _render(result: VerifyResult) -> Iterator[RenderableType]:
    for part in result["parts"].values() if "parts" in result else [result]:
        rows = [[check["name"], _verdict(check), check["detail"]] for check in part["checks"]]
        yield table(part["folder"], ["Check", "Result", "Detail"], rows, text_columns=3)
        if part.get("shortcuts"):
            yield selectivity_table("What shortcuts score on direct", "Answerer", part["shortcuts"])
    warned = sum(bool(check.get("warning")) for check in result["checks"])
    if warned:
        yield f"Checks that pass only because a published file is kept as it is: {warned}. See the warnings."
    failed = sum(not check["passed"] for check in result["checks"])
    yield (
        f"{failed} of {len(result['checks'])} checks failed."
        if failed
        else f"All {len(result['checks'])} checks passed."
    )


def _verdict(check: Check) -> str:
    return "FAILED" if not check["passed"] else "warning" if check.get("warning") else "ok"
