"""The terms that the report, the browser and the docs share. Their words are in templates/glossary.toml."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from routebench_dataset.report.site import TEMPLATES

ARROWS = {"higher": "↑", "lower": "↓"}


@dataclass(frozen=True)
class Term:
    key: str
    topic: str
    name: str
    meaning: str
    better: str = ""
    """`higher`, `lower` or a sentence. Empty if the term is not a score."""
    chance: str = ""
    """A sentence on what is scored without the skill that the figure measures."""
    spelled: str = ""
    """A regular expression for the term in tables and charts, where that is not just its name."""

    @property
    def arrow(self) -> str:
        return ARROWS.get(self.better, "")

    @property
    def reading(self) -> str:
        """Which way is better, and the chance level."""
        better = f"{self.better.capitalize()} is better." if self.arrow else self.better
        return f"{better} {self.chance}".strip()

    @property
    def definition(self) -> str:
        return f"{self.meaning} {self.reading}".strip()


def topics() -> dict[str, str]:
    """The title of each topic."""
    return dict(_stored()["topics"])


@cache
def glossary() -> dict[str, Term]:
    """By key, in the order in which a newcomer should read them."""
    return {key: Term(key, topic, **own) for topic in topics() for key, own in _stored()[topic].items()}


def terms_in(texts: Iterable[str], among: Sequence[str]) -> list[Term]:
    """The terms of some topics that the texts use, in the glossary's order."""
    used = {term for text in set(texts) for term in _mentions(text, among)}
    return [term for term in glossary().values() if term in used]


def term_of(heading: str, among: Sequence[str]) -> Term | None:
    """What a column holds. A heading ends in its figure, as `sparse / dense NRMSE` does."""
    return next(reversed(list(_mentions(heading, among))), None)


def glossary_markdown() -> str:
    """The page docs/glossary.md."""
    parts = [
        "# Glossary",
        "<!-- Written by `python builders/glossary.py`. Edit report/templates/glossary.toml instead. -->",
        "These are the terms of [the report](report.md), the browser and these pages. "
        "A score says which way is better, and what is scored by chance.",
    ]
    for topic, title in topics().items():
        parts.append(f"## {title}")
        parts += [f"### {own.name}\n\n{own.definition}" for own in glossary().values() if own.topic == topic]
    return "\n\n".join(parts) + "\n"


@cache
def _stored() -> dict[str, Any]:
    return tomllib.loads((TEMPLATES / "glossary.toml").read_text(encoding="utf-8"))


def _mentions(text: str, among: Sequence[str]) -> Iterator[Term]:
    """From left to right. Of two that overlap, the first and longest counts: `Route F1` is not `Route`."""
    terms = [term for term in glossary().values() if term.topic in among]
    found = [(match.span(), term) for term in terms for match in _pattern(term).finditer(text)]
    reached = 0
    for (start, end), term in sorted(found, key=lambda hit: (hit[0][0], -hit[0][1])):
        if start >= reached:
            reached = end
            yield term


@cache
def _pattern(term: Term) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{term.spelled or re.escape(term.name)})(?!\w)", re.IGNORECASE)
