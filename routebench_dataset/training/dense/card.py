"""The card of a model trained from scratch, written from its result."""

import json
import shlex
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from routebench_dataset import __version__
from routebench_dataset.citation import ROUTEBENCH, with_citation
from routebench_dataset.results.runs import DenseOutcome
from routebench_dataset.templating import render_template
from routebench_dataset.training.dense.settings import DenseSettings

TEMPLATE = Path(__file__).with_name("card.md.jinja")


def model_card(settings: DenseSettings, seed: int, result: DenseOutcome) -> str:
    def shown(figures: Mapping[str, Any], key: str, digits: int = 1) -> str:
        ends = figures.get("intervals", {}).get(key)
        interval = f" ({ends[0]:.{digits}f} to {ends[1]:.{digits}f})" if ends else ""
        return "–" if figures[key] is None else f"{figures[key]:.{digits}f}{interval}"

    versions = {"routebench-dataset": __version__} | {
        name: version(name) for name in ("torch", "transformers", "trl")
    }
    values = {"settings": settings, "command": command(settings, seed), "versions": versions, "shown": shown}
    return with_citation(render_template(TEMPLATE, {**result, **values}), ROUTEBENCH)


def command(settings: DenseSettings, seed: int) -> str:
    """The command that trains this model."""
    changes = settings.changes()
    changes |= {f"generator.{name}": value for name, value in changes.pop("generator", {}).items()}
    words = ["routebench", "train", "dense", "--size", settings.size, "--seed", str(seed)]
    for name, value in changes.items():
        words += ["--set", f"{name}={value if isinstance(value, str) else json.dumps(value)}"]
    return shlex.join(words)
