"""A file of `--save`, read back in order to be scored again."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answer_file import read_answer_lines
from routebench_dataset.evaluation.released_replies import read_again
from routebench_dataset.files import StrPath

# What the rest of a run's questions decide, and what only one of two episode files may have been asked.
MAY_DIFFER = ("twin_id", "untrained", "extra_solver_predictions")


@dataclass(frozen=True)
class SavedAnswers:
    path: Path
    benchmark: str
    """`rules` or `episodes`."""
    lines: dict[str, dict[str, Any]]
    """By the question's id."""

    @classmethod
    def read(cls, path: StrPath) -> Self:
        lines = {line["id"]: line for line in read_answer_lines(path)}
        if not lines or not all("prediction" in line for line in lines.values()):
            raise InputError(f"{path} holds no answers. Give a file that `routebench eval … --save` wrote.")
        benchmarks = {"episodes" if "extra_predictions" in line else "rules" for line in lines.values()}
        if len(benchmarks) > 1 or len({line["model"] for line in lines.values()}) > 1:
            raise InputError(f"{path} mixes several models or benchmarks. Save each to a file of its own.")
        saved = cls(Path(path), benchmarks.pop(), lines)
        return saved.with_references(saved.column("reference")) if saved.has_references else saved

    @property
    def has_references(self) -> bool:
        """The first release saved none."""
        return all("reference" in line for line in self.lines.values())

    def with_references(self, references: Mapping[str, Mapping[str, Any]]) -> Self:
        """For the lines that lack one. An earlier release's replies are read again too."""
        lines = read_again(self.lines, references, self.path)
        return replace(self, lines={key: {"reference": references[key]} | own for key, own in lines.items()})

    def column(self, name: str) -> dict[str, Any]:
        return {key: line[name] for key, line in self.lines.items()}


def check_same_ids(a: SavedAnswers, b: SavedAnswers) -> None:
    if a.benchmark != b.benchmark:
        raise InputError(
            f"{a.path} answers {a.benchmark} and {b.path} answers {b.benchmark}. Give two of one benchmark."
        )
    for one, other in ((a, b), (b, a)):
        if alone := [key for key in one.lines if key not in other.lines]:
            raise InputError(
                f"The files answer different questions: {other.path} lacks {len(alone):,} of the "
                f"{len(one.lines):,} in {one.path}, such as {alone[0]}. "
                "Run both to the end, with the same options."
            )


def shared_references(a: SavedAnswers, b: SavedAnswers) -> list[dict[str, Any]]:
    """The rows that score both files. An id alone is not enough: its words or its right answer may differ."""
    rows = []
    for key, first in a.lines.items():
        second = b.lines[key]
        # An episode's hash also says whether its further queries were asked. Its numbers identify it instead.
        reworded = a.benchmark == "rules" and first.get("question") != second.get("question")
        if reworded or not _alike(first["reference"], second["reference"]):
            what = "wording" if reworded else "right answer or settings"
            raise InputError(
                f"The files answer different questions: the {what} of {key} is not the same in {a.path} "
                f"and {b.path}. Run both with the same data, seed and options."
            )
        rows.append({"id": key} | second["reference"] | first["reference"])
    return rows


def _alike(a: Any, b: Any) -> bool:
    """Equal, to within the rounding of another CPU."""
    if isinstance(a, dict) and isinstance(b, dict):
        return all(_alike(a.get(key), b.get(key)) for key in a.keys() | b.keys() if key not in MAY_DIFFER)
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-6, abs_tol=1e-6)
    return bool(a == b)
