"""The card of an archive of runs, of a single run or of an export, written from their results."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from routebench_dataset.citation import CATT, ROUTEBENCH, with_citation
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.pocket import POCKET
from routebench_dataset.report.base_model import base_in_code, code, shell
from routebench_dataset.report.notes import MODEL_ORGANISM
from routebench_dataset.report.sweep_table import cell_rows, legend, legend_of, shown_summary, summarise_cells
from routebench_dataset.results.export import LogitCheck
from routebench_dataset.results.marks import explained, marks_of
from routebench_dataset.rules.category import DEFAULT
from routebench_dataset.rules.configs import EDITIONS
from routebench_dataset.templating import render_template

TEMPLATES = Path(__file__).with_name("templates")
HUB_ID = r"[\w.-]+/[\w.-]+"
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
    licence: Mapping[str, Any] | None = None,
) -> str:
    """`licence` holds the header's fields for it. Without them, the card states none."""
    adapters = [result for result in results if result["kind"] == "lora"]
    bases = list(dict.fromkeys(result["settings"]["model"] for result in adapters))
    numeric = all(result["settings"].get("encoding") == "rows" for result in results)
    header = ModelCardData(
        **licence or {},
        library_name="peft" if adapters else None if numeric else "transformers",
        pipeline_tag="tabular-regression" if numeric else "text-generation",
        tags=["routebench", *(LORA_TAGS if adapters else ["in-context-learning"])],
        **_origins(results, bases, "adapter"),
    )
    cells = summarise_cells(plan, results)
    headings, rows = cell_rows(cells)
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
        "legend": legend(cells),
        "base": base_in_code(adapters[0]) if adapters else None,
        "adapter": repo,
        "subfolder": f"{adapters[0]['name']}/{FINAL_MODEL}" if adapters and archive else None,
    }
    return _card(header, "model_card.md", values, CATT if adapters else ROUTEBENCH)


def export_card(
    name: str,
    result: Mapping[str, Any],
    step: int,
    check: LogitCheck,
    format: str,
    multimodal: bool,
    licence: Mapping[str, Any],
) -> str:
    """`multimodal` says that an adapter's keys are those of its base's vision-language class."""
    base, rank = result["settings"]["model"], result["settings"]["training"]["rank"]
    header = ModelCardData(
        **licence,
        library_name="peft" if format == "vllm" else "transformers",
        pipeline_tag="text-generation",
        tags=["routebench", *LORA_TAGS],
        **_origins([result], [base], "adapter" if format == "vllm" else "finetune"),
    )
    summaries = {point["step"]: point["summary"] for point in result.get("checkpoint_scores", ())}
    summary = shown_summary(result) if step == result["steps"] else summaries.get(step)
    values = {
        "adapter": name,
        "subfolder": None,
        "for_vllm": format == "vllm",
        "vllm_rank": next((allowed for allowed in VLLM_RANKS if allowed >= rank), rank),
        "result": result,
        "step": step,
        "check": check,
        "summary": summary,
        "legend": " ".join([legend_of(summary or ()), *explained(marks_of(result))]).strip(),
        "base": base_in_code(result, multimodal),
        "caveat": MODEL_ORGANISM if base == POCKET else None,
    }
    return _card(header, "export_card.md", values, CATT)


def _origins(results: Sequence[Mapping[str, Any]], bases: Sequence[str], relation: str) -> dict[str, Any]:
    """The models and the datasets that the Hub lists a repo under."""
    published = [base for base in bases if re.fullmatch(HUB_ID, base)]
    return {
        "base_model": published or None,
        "base_model_relation": relation if published else None,
        "datasets": list(dict.fromkeys(filter(None, map(_dataset, results)))) or None,
    }


def _dataset(result: Mapping[str, Any]) -> str | None:
    """Ours go by their bare names, since a run does not record whose copy it read."""
    if result["kind"] != "lora":
        return "routebench"
    if corpus := result["cell"].get("corpus"):
        name = corpus.partition(":")[0]
        return name if re.fullmatch(HUB_ID, name) else None
    return EDITIONS[result["cell"].get("rule_set", DEFAULT)].corpora


def _card(header: ModelCardData, template: str, values: Mapping[str, Any], source: str) -> str:
    body = render_template(TEMPLATES / template, values, text=markdown_text, code=code, shell=shell)
    return f"---\n{header.to_yaml()}\n---\n\n{with_citation(body, source)}"
