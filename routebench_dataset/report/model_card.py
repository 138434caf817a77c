"""The card of an archive of runs, or of a single run, written from their results."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from routebench_dataset.models.pocket import POCKET
from routebench_dataset.report.notes import MODEL_ORGANISM
from routebench_dataset.report.sweep_table import LEGEND, cell_rows, summarise_cells
from routebench_dataset.templating import render_template

TEMPLATE = Path(__file__).with_name("templates") / "model_card.md"


def markdown_text(value: Any) -> str:
    """Users' words as text, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&#!~$])", r"\\\1", " ".join(str(value).split()))


def model_card(
    repo: str,
    plan: Sequence[Mapping[str, Any]],
    results: Sequence[Mapping[str, Any]],
    *,
    archive: bool = True,
) -> str:
    adapters = [result for result in results if result["kind"] == "lora"]
    bases = list(dict.fromkeys(result["settings"]["model"] for result in adapters))
    header = ModelCardData(
        license="apache-2.0",
        library_name="peft" if adapters else "transformers",
        base_model=[base for base in bases if re.fullmatch(r"[\w.-]+/[\w.-]+", base)] or None,
        tags=["routebench", *(["cedar-birch", "lora", "data-attribution"] if adapters else [])],
    )
    headings, rows = cell_rows(summarise_cells(plan, results))
    values = {
        "repo": repo,
        "archive": archive,
        "planned": len(plan),
        "results": results,
        "adapters": adapters,
        "bases": bases,
        "caveat": MODEL_ORGANISM if POCKET in bases else None,
        "headings": headings,
        "rows": rows,
        "legend": LEGEND,
    }
    body = render_template(TEMPLATE, values, text=markdown_text)
    return f"---\n{header.to_yaml()}\n---\n\n{body.strip()}\n"
