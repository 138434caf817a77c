"""Finding nouns and names in text, as whole words."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=256)  # each statement is compared with every earlier one of its category
def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", text.casefold()))


class WordFinder:
    """Finds phrases in any letter case, plurals too, in a time that does not grow with their number."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self._forms: dict[tuple[str, ...], str] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for phrase in phrases:
            *leading, last = words(phrase) or ("",)
            # One letter takes no plural, or a queue named "A" would be found in "as".
            plurals = [last + "s", last + "es", re.sub("y$", "ies", last)] if len(last) > 1 else []
            for ending in (last, *plurals):
                form = (*leading, ending)
                self._forms[form] = phrase
                self._lengths[form[0]].add(len(form))

    def find(self, text: str) -> list[str]:
        tokens = words(text)
        spans = (
            tokens[start : start + length]
            for start, token in enumerate(tokens)
            if token in self._lengths
            for length in self._lengths[token]
        )
        return sorted({self._forms[span] for span in spans if span in self._forms})
