"""The text of the dataset card."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routebench_dataset.citation import ROUTEBENCH, with_citation
from routebench_dataset.templating import render_template

TEMPLATE = Path(__file__).with_name("card.md.jinja")


def card(configs: Mapping[str, Mapping[str, Any]]) -> str:
    """The card of a release that holds `configs`, as its manifest records them."""
    # Configs with the same settings share a column of the parameter table.
    columns: list[tuple[list[str], Mapping[str, Any]]] = []
    for name, config in configs.items():
        settings = config["parameters"]["settings"]
        if all(settings != known for _, known in columns):
            columns.append(([], settings))
        next(names for names, known in columns if known == settings).append(name)
    return with_citation(render_template(TEMPLATE, {"configs": configs, "columns": columns}), ROUTEBENCH)
