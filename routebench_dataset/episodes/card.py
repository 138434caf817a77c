"""The text of the dataset card."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from jinja2 import StrictUndefined, Template


def card(configs: Mapping[str, Mapping[str, Any]]) -> str:
    """The card of a release that holds `configs`, as its manifest records them."""
    # Configs with the same settings share a column of the parameter table.
    columns: list[tuple[list[str], Mapping[str, Any]]] = []
    for name, config in configs.items():
        settings = config["parameters"]["settings"]
        if all(settings != known for _, known in columns):
            columns.append(([], settings))
        next(names for names, known in columns if known == settings).append(name)
    text = files(__package__).joinpath("card.md.jinja").read_text(encoding="utf-8")
    template = Template(text, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    return str(template.render(configs=configs, columns=columns))
