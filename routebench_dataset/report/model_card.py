"""The card of an archive of runs, of a single run or of an export, written from their results."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.pocket import POCKET
from routebench_dataset.report.base_model import base_in_code, code, shell
from routebench_dataset.report.notes import MODEL_ORGANISM
from routebench_dataset.report.sweep_table import LEGEND, cell_rows, summarise_cells
from routebench_dataset.results.export import LogitCheck
from routebench_dataset.templating import render_template

TEMPLATES = Path(__file__).with_name("templates")
LORA_TAGS = ["cedar-birch", "lora", "data-attribution"]
VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""What its `--max-lora-rank` accepts."""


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
        base_model=_on_the_hub(bases),
        tags=["routebench", *(LORA_TAGS if adapters else [])],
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
        "base": base_in_code(adapters[0]) if adapters else None,
        "adapter": repo,
        "subfolder": f"{adapters[0]['name']}/{FINAL_MODEL}" if adapters and archive else None,
    }
    return _card(header, "model_card.md", values)


def export_card(
    name: str, result: Mapping[str, Any], step: int, check: LogitCheck, format: str, multimodal: bool
) -> str:
    """`multimodal` says that an adapter's keys are those of its base's vision-language class."""
    base, rank = result["settings"]["model"], result["settings"]["training"]["rank"]
    header = ModelCardData(
        library_name="peft" if format == "vllm" else "transformers",
        base_model=_on_the_hub([base]),
        tags=["routebench", *LORA_TAGS],
    )
    summaries = {point["step"]: point["summary"] for point in result.get("checkpoint_scores", ())}
    values = {
        "adapter": name,
        "subfolder": None,
        "for_vllm": format == "vllm",
        "vllm_rank": next((allowed for allowed in VLLM_RANKS if allowed >= rank), rank),
        "result": result,
        "step": step,
        "check": check,
        "summary": result["summary"] if step == result["steps"] else summaries.get(step),
        "base": base_in_code(result, multimodal),
        "caveat": MODEL_ORGANISM if base == POCKET else None,
    }
    return _card(header, "export_card.md", values)


def _on_the_hub(bases: Sequence[str]) -> list[str] | None:
    return [base for base in bases if re.fullmatch(r"[\w.-]+/[\w.-]+", base)] or None


def _card(header: ModelCardData, template: str, values: Mapping[str, Any]) -> str:
    body = render_template(TEMPLATES / template, values, text=markdown_text, code=code, shell=shell)
    return f"---\n{header.to_yaml()}\n---\n\n{body.strip()}\n"
