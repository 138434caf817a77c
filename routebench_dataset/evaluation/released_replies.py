"""Earlier releases misread some replies: "Not Cedar." as Cedar, and "1. First, fit a line" as 1."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from routebench_dataset.episodes import parse_answer
from routebench_dataset.models.base import first_line, parse_choice
from routebench_dataset.progress import say


def read_again(
    lines: Mapping[str, Any], references: Mapping[str, Mapping[str, Any]], path: Path
) -> dict[str, Any]:
    """The lines, with an earlier release's replies as they are read today."""
    released = {key: line for key, line in lines.items() if _is_released_reply(line)}
    changed = {}
    for key, line in released.items():
        read: Callable[[str], float | str | None]
        if "extra_predictions" in line:
            read = parse_answer
        elif line["method"] == "parsed reply":
            read = partial(parse_choice, choices=references[key]["choices"])
        else:
            continue
        # Releases that saved a reference passed over a reply's run-on, and over one that was cut off.
        if "reference" in line and line["prediction"] in (None, read(first_line(line["reply"]))):
            continue
        if (prediction := read(line["reply"])) != line["prediction"]:
            changed[key] = line | {"prediction": prediction}
    if changed:
        say(
            f"Warning: {len(changed):,} replies in {path} are now read otherwise than by the release that "
            "saved them. Today's reading is scored."
        )
    if further := sum(map(lacks_replies, lines.values())):
        say(
            f"Warning: {path} lacks the replies to the further queries of {further:,} episodes, and the "
            "release that saved it misread some replies. Run `eval episodes` with it again, which asks those."
        )
    return {**lines, **changed}


def lacks_replies(line: Mapping[str, Any]) -> bool:
    """Whether an earlier release read answers to further queries, from replies that it did not keep."""
    return _is_released_reply(line) and bool(line.get("extra_predictions"))


def _is_released_reply(line: Mapping[str, Any]) -> bool:
    return "reply" in line and (line["format_version"] == 1 or "reference" not in line)
