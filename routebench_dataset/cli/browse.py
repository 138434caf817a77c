"""`routebench browse`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Option

from routebench_dataset.cli.options import Data, Json
from routebench_dataset.cli.output import run
from routebench_dataset.results.pages import BrowserResult


def browse(
    out: Annotated[Path, Option(help="The folder for the page.")] = Path("browser"),
    data: Data = None,
    config: Annotated[str, Option(help="The RouteBench config whose episodes are shown.")] = "pairwise_tiny",
    as_json: Json = False,
) -> None:
    """Write a page for browsing the corpora and episodes. It works from disk, and as a Hub Space."""
    from routebench_dataset.workflows.write_browser import write_browser

    run(lambda: write_browser(out, data, config=config), _render, as_json)


def _render(result: BrowserResult) -> Iterator[str]:
    documents, categories, episodes = result["documents"], result["categories"], result["episodes"]
    yield f"{documents:,} documents of {categories:,} categories, and {episodes} episodes."
    yield f"Open {result['page']}"
