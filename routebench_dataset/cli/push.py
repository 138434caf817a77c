"""`routebench push`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from rich.console import RenderableType
from typer import Argument, Option

import routebench_dataset
from routebench_dataset.cli.options import DryRun, FreeDisk, Json, Public
from routebench_dataset.cli.output import Result, run


def push(
    folder: Annotated[
        Path, Argument(help="A dataset, run, sweep, model or metric; or routing or selectivity.")
    ],
    repo: Annotated[str, Argument(help="OWNER/NAME on the Hub.")],
    tag: Annotated[str | None, Option(help="Name the release, such as v1.0.0. A tag never moves.")] = None,
    public: Public = False,
    dry_run: DryRun = False,
    free_disk: FreeDisk = False,
    as_json: Json = False,
) -> None:
    """Verify a folder and publish it on the Hub."""
    run(
        lambda: routebench_dataset.push(
            folder, repo, tag=tag, public=public, dry_run=dry_run, free_disk=free_disk
        ),
        _render,
        as_json,
    )


def _render(result: Result) -> Iterator[RenderableType]:
    what = f"{len(result['files']):,} files ({result['bytes'] / 1e6:,.1f} MB) of a {result['kind']}"
    where = result["repo"] + (f" at {result['tag']}" if result["tag"] else "")
    if result["dry_run"]:
        yield from result["files"]
        yield f"Verified. Would publish {what} to {where}."
    else:
        yield f"{where} holds {what}, and their hashes match. Commit {result['commit']}."
