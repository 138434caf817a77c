"""Noticing that a server cut a prompt. Ollama does so, and answers as if all were well.

Only the count of prompt tokens shows it, and we lack the tokenizer. But a prompt that was read whole has as
many tokens as its two halves together.
"""

import re
from collections.abc import Callable
from functools import cached_property
from threading import Lock

from routebench_dataset.models.base import ContextError

SEAMS = (re.compile(r"(?<=\n)(?=.)|(?<=[.\]])(?= )"), re.compile(" "))  # lines and sentences, or else words
SEAM_TOKENS = 8
"""What splitting a text may add to its count."""
SPARSER = 0.75
"""A cut may keep as little as half of the context. Then the prompt has too few tokens for its length."""


class CutWatch:
    """Counting costs two calls, so it is done only for a prompt unlike those that were found whole."""

    def __init__(self, count: Callable[[str], int]) -> None:
        self._count, self._lock = count, Lock()
        self._most_characters = self._most_tokens = 0
        self._least_density = float("inf")

    def check(self, prompt: str, tokens: int) -> None:
        """`tokens` is what the server says that it read, or 0 if it does not say."""
        with self._lock:
            if not tokens or self._is_familiar(prompt, tokens):
                return
            expected = sum(map(self._count, _halves(prompt))) - self._overhead
            if expected > tokens + SEAM_TOKENS and not self._fits_twice(prompt, tokens):
                raise ContextError(
                    f"The server cut a prompt: it read {tokens:,} tokens of {expected:,} or more. "
                    "Start it with a longer context, which for Ollama is OLLAMA_CONTEXT_LENGTH."
                )
            self._most_characters = max(self._most_characters, len(prompt))
            self._most_tokens = max(self._most_tokens, tokens)
            self._least_density = min(self._least_density, tokens / len(prompt))

    def _is_familiar(self, prompt: str, tokens: int) -> bool:
        no_longer = len(prompt) <= self._most_characters and tokens <= self._most_tokens
        return no_longer and tokens >= SPARSER * self._least_density * len(prompt)

    def _fits_twice(self, prompt: str, tokens: int) -> bool:
        """A second opinion, for tokenizers whose tokens are whole phrases and suffer more from a split."""
        return self._count(f"{prompt}\n{prompt}") >= 2 * tokens - self._overhead

    @cached_property
    def _overhead(self) -> int:
        """What the server adds to every prompt, such as a chat template."""
        return self._count(".")


def _halves(prompt: str) -> tuple[str, str]:
    """Split in the middle third, and if possible where no token spans the seam."""
    third = len(prompt) // 3
    seams = (pattern.search(prompt, third, 2 * third) for pattern in SEAMS)
    seam = next((found.start() for found in seams if found), len(prompt) // 2)
    return prompt[:seam] or ".", prompt[seam:]
