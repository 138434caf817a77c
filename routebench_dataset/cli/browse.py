"""`routebench browse`"""

from collections.abc import Iterator
from typing import Any

import routebench_dataset
from routebench_dataset.cli.declared import options_of
from routebench_dataset.cli.output import Json, run
from routebench_dataset.report.collect import BrowserResult


@options_of(
    "report.browser.page:write_browser",
    "--out --data --rule-set --config --run --answers --question-template --scores",
)
def browse(as_json: Json = False, **options: Any) -> None:
    """Write a page for browsing the corpora and episodes. It works from disk, and as a Hub Space."""
    run(lambda: routebench_dataset.write_browser(**options), _render, as_json)


def _render(result: BrowserResult) -> Iterator[str]:
    documents, categories, regimes = result["documents"], result["categories"], result["episodes"]
    yield f"{documents:,} documents of {categories:,} categories, and the episodes of {regimes} regimes."
    if result["answers"]:
        yield f"{result['answers']:,} answers stand beside their questions."
    if result["methods"]:
        yield f"Documents are ranked by {', '.join(result['methods'])}."
    yield f"Open {result['page']}"
