"""What a result records of its model, and the marks on a score that was not measured as usual.

Whatever shows a score shows its marks. They are derived from what a result records, and are not stored.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from routebench_dataset.errors import RISKS

ModelDescription = dict[str, Any]
"""Its `name`, its `backend`, and whatever else that back end adds. A user's back end may add anything.

Three keys mark a number that was measured another way. Each is absent where it does not apply:

- `allowed`: a list of the names in `errors.RISKS` that the user allowed and the result needed.
- `sampled`: true if the replies were not greedy.
- `snapshot`: the version of the model that an API reported.
"""

MEANINGS = {
    "sampled": "the replies were sampled, so asking again gives other scores",
    "written-replies": "choices were read from the model's replies, and not from its log-probabilities",
    "uncalibrated-retrieval": "retrieval is not corrected for how likely each phrase is anyway, so it cannot "
    "be compared with a calibrated score",
    "in-context": "documents went before each question, so a rule may have been read there",
    "partial-ground-truth": "the retraining was unfinished, so LDS and its ceilings will change",
    "reduced-precision": "the attribution scores were computed in less than float32, which can reorder them",
    **RISKS,
}
CALIBRATED_METHODS = {"first token", "whole name", "returned scores"}
FORCING_METHODS = {"grammar", "list of choices"}


def marks_of(result: Mapping[str, Any]) -> list[str]:
    """The marks of a result of any kind, or of a part of one, such as a run's `scores`."""
    model = _part(result, "model") or _part(_part(result, "run"), "model")
    found = set(model.get("allowed", ()))
    # Anthropic's replies are always samples, though earlier releases did not record it.
    if model.get("sampled") or model.get("backend") == "anthropic":
        found.add("sampled")
    for name, condition in (_part(result, "scores") or result).items():
        if isinstance(condition, dict) and isinstance(condition.get("method"), str):
            found.update(_condition_marks(name, condition, model))
    if "planned" in _part(result, "ground_truth"):
        found.add("partial-ground-truth")
    if "method" in result and result.get("dtype") not in (None, "float32", "float64"):
        found.add("reduced-precision")
    return in_order(found)


def marks_of_answers(lines: Collection[Mapping[str, Any]]) -> list[str]:
    """The marks of saved answers. Those of earlier releases do not say whether they were sampled."""
    found = {"in-context" for line in lines if "context" in line}
    for line in lines:
        result = {"model": line.get("measured", {})}
        if "method" in line:
            chosen = {"method": line["method"], "calibrated": "neutral_scores" in line}
            result[line["reference"]["condition"]] = chosen
        found.update(marks_of(result))
    return in_order(found)


def in_order(marks: Iterable[str]) -> list[str]:
    """Each once, as `MEANINGS` lists them. Those of a later release come last."""
    found = set(marks)
    return [*(mark for mark in MEANINGS if mark in found), *sorted(found - MEANINGS.keys())]


def marked(label: str, marks: Iterable[str]) -> str:
    """Such as `gpt [sampled, written-replies]`."""
    return f"{label} [{names}]" if (names := ", ".join(in_order(marks))) else label


def marks_in(texts: Iterable[str]) -> list[str]:
    """The marks that `marked` has put in some texts."""
    lists = (names for text in texts for names in re.findall(r"\[([^][]+)\]", text))
    return in_order(mark for names in lists for mark in names.split(", ") if mark in MEANINGS)


def explained(marks: Iterable[str]) -> list[str]:
    """A sentence on each mark."""
    return [f"Marked {mark}: {MEANINGS.get(mark, 'the user allowed this')}." for mark in in_order(marks)]


def snapshot_of(result: Mapping[str, Any]) -> str | None:
    """The version of the model that an API reported, unless that is the name it was asked by."""
    model = _part(result, "model")
    return str(snapshot) if (snapshot := model.get("snapshot")) and snapshot != model.get("name") else None


def _condition_marks(name: str, condition: Mapping[str, Any], model: Mapping[str, Any]) -> Iterator[str]:
    methods = set(condition["method"].split(" and "))
    if methods & FORCING_METHODS or "reply" in condition["method"]:
        yield "written-replies"
    # Earlier releases forced a base model's choice without being allowed to, and recorded only the method.
    if methods & FORCING_METHODS and model.get("chat") is False:
        yield "constrained-choice"
    if name.startswith("retrieval") and not condition.get("calibrated", methods <= CALIBRATED_METHODS):
        yield "uncalibrated-retrieval"


def _part(result: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Empty where a kind of result has nothing under that key, or something else."""
    return part if isinstance(part := result.get(key), dict) else {}
