"""`routebench push`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run
from routebench_dataset.publishing.push import PushResult


@options_of("publishing.push:push", "FOLDER REPO --tag --public --dry-run --free-disk --overwrite")
def push(as_json: Json = False, **options: Any) -> None:
    """Verify a folder and publish it on the Hub."""
    run(lambda: routebench_dataset.push(**options), _render, as_json)


def _render(result: PushResult) -> Iterator[RenderableType]:
    what = f"{len(result['files']):,} files ({result['bytes'] / 1e6:,.1f} MB) of a {result['kind']}"
    where = result["repo"] + (f" at {result['tag']}" if result["tag"] else "")
    if left_out := result.get("left_out"):
        yield f"Left out, since the model does not need them: {', '.join(left_out)}"
    if result["dry_run"]:
        yield from result["files"]
        yield f"Verified. Would publish {what} to {where}."
    else:
        yield f"{where} holds {what}, and their hashes match. Commit {result['commit']}."
