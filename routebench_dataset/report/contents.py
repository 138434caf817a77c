"""The report's words, which are in templates/contents.toml."""

import tomllib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from routebench_dataset.report.chart import Chart
from routebench_dataset.report.site import TEMPLATES


@cache
def contents() -> dict[str, Any]:
    return tomllib.loads((TEMPLATES / "contents.toml").read_text(encoding="utf-8"))


def captioned(section: str, charts: Iterable[Chart]) -> Iterator[Chart]:
    """What was measured of each chart, with the caption whose key is the longest start of its name."""
    captions = contents()["sections"][section]["captions"]
    for chart in (part for whole in charts for part in whole.measured()):
        key = max((start for start in captions if chart.name.startswith(start)), key=len)
        yield replace(chart, caption=captions[key])
