"""What a report calls a training run, and which runs it takes for seeds of one experiment."""

from typing import Any

from routebench_dataset.files import json_sha256
from routebench_dataset.report.labels import flattened
from routebench_dataset.results.marks import marks_of
from routebench_dataset.results.runs import DenseResult, LoraResult
from routebench_dataset.rules.category import DEFAULT

# These follow from a run's place in the grid, or do not change what is learned.
NOT_SETUP = (
    *("categories", "docs", "documents", "rules_sha256", "corpus_sha256"),
    *("checkpoints", "score_checkpoints", "training.keep_optimizer"),
)


def dense_name(run: DenseResult) -> str:
    settings, group = run["settings"], run["cell"]["group"]
    parts = [f"{run['cell']['size']} {settings['encoding']}"]
    if settings["experts"]:
        parts.append(f"top-{settings['top_k']} of {settings['experts']} experts")
    if settings["ablation"]:
        parts.append(settings["ablation"].replace("_", " "))
    return ", ".join(parts) + (f" ({group})" if group not in ("dense", "main", settings["ablation"]) else "")


def dense_identity(run: DenseResult) -> str:
    """Equal for runs that differ in their seed alone."""
    return json_sha256([dense_name(run), flattened(run["settings"]), marks_of(run)])


def lora_setup(run: LoraResult) -> dict[str, Any]:
    """The settings that the cells of one grid share, under dotted names."""
    # Two folders of one name can hold other base models, though their files are of the same size.
    base = {"base_files": json_sha256(files)} if (files := run.get("base_files")) else {}
    commit = run.get("model", {}).get("revision")
    setup = {"rule_set": DEFAULT} | flattened({**run["cell"], **run["settings"], **base, "commit": commit})
    # In a label, their number reads better than a hash.
    if conditions := setup.pop("scoring.conditions", None):
        setup |= {"number.conditions": len(conditions), "scoring.conditions": conditions}
    derived = ["training.steps"] if setup.get("training.epochs") else []
    return {key: value for key, value in setup.items() if key not in (*NOT_SETUP, *derived)}


def lora_identity(run: LoraResult) -> str:
    """Equal for runs that differ in their seed alone."""
    place = run["cell"].get("categories"), run["cell"].get("docs")
    taught = run["settings"]["rules_sha256"], run["settings"]["corpus_sha256"]
    return json_sha256([lora_setup(run), *place, *taught, marks_of(run)])
