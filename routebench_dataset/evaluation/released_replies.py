"""The first release misread some replies: "Not Cedar." as Cedar, and "1. First, fit a line" as 1."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routebench_dataset.episodes import parse_answer
from routebench_dataset.models.choices import parse_choice
from routebench_dataset.progress import say


def read_again(
    lines: Mapping[str, Any], references: Mapping[str, Mapping[str, Any]], path: Path
) -> dict[str, Any]:
    """The lines, with that release's replies as they are read today. Its lines have no `reference`."""
    released = {key: line for key, line in lines.items() if "reply" in line and "reference" not in line}
    changed = {}
    for key, line in released.items():
        if "extra_predictions" in line:
            prediction: float | str | None = parse_answer(line["reply"])
        elif line["method"] == "parsed reply":
            prediction = parse_choice(line["reply"], references[key]["choices"])
        else:
            continue
        if prediction != line["prediction"]:
            changed[key] = line | {"prediction": prediction}
    if changed:
        say(
            f"Warning: {len(changed):,} replies in {path} are now read otherwise than by the release that "
            "saved them. Today's reading is scored."
        )
    if further := sum(bool(line.get("extra_predictions")) for line in released.values()):
        say(
            f"Warning: {path} lacks the replies to the further queries of {further:,} episodes, and the "
            "release that saved it misread some replies. For the multi-query figures, save to another file."
        )
    return {**lines, **changed}
