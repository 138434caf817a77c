"""The terms that the report and the browser explain: the metrics, and those in templates/glossary.toml."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from routebench_dataset.report.site import TEMPLATES
from routebench_dataset.results import attribution, routing, selectivity
from routebench_dataset.tables import Term

# By topic.
METRICS: dict[str, list[Mapping[Any, Term]]] = {
    "routing": [
        routing.METRICS,
        {"delta_nrmse": routing.DELTA_NRMSE, "above_bayes": routing.ABOVE_BAYES},
        routing.EXPERT_METRICS,
    ],
    "rules": [selectivity.METRICS, {"perplexity_ratio": selectivity.PERPLEXITY_RATIO}],
    "attribution": [attribution.METRICS, attribution.CEILINGS, {"share_right": attribution.SHARE_RIGHT}],
}


@cache
def glossary() -> dict[str, Term]:
    """By key, in the order in which a newcomer should read them."""
    terms: dict[str, Term] = {}
    for topic, entries in tomllib.loads((TEMPLATES / "glossary.toml").read_text(encoding="utf-8")).items():
        terms |= {key: Term(**entry, topic=topic) for key, entry in entries.items()}
        for registry in METRICS.get(topic, ()):
            terms |= {key: replace(metric, topic=topic) for key, metric in registry.items()}
    return terms


def terms_in(texts: Iterable[str], topics: Sequence[str]) -> list[Term]:
    """The terms that the texts use, in the glossary's order."""
    used = {term for text in set(texts) for term in _mentions(text, topics)}
    return [term for term in glossary().values() if term in used]


def term_of(heading: str, topics: Sequence[str]) -> Term | None:
    """What a column holds. A heading ends in its metric, as `sparse / dense NRMSE` does."""
    return next(reversed(list(_mentions(heading, topics))), None)


def _mentions(text: str, topics: Sequence[str]) -> Iterator[Term]:
    """From left to right. Of two that overlap, the first and longest counts: `Route F1` is not `Route`."""
    terms = [term for term in glossary().values() if term.topic in topics]
    found = [(match.span(), term) for term in terms for match in _pattern(term).finditer(text)]
    reached = 0
    for (start, end), term in sorted(found, key=lambda hit: (hit[0][0], -hit[0][1])):
        if start >= reached:
            reached = end
            yield term


@cache
def _pattern(term: Term) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{term.spelled or re.escape(term.name)})(?!\w)", re.IGNORECASE)
