"""Back ends with log-probabilities choose the likeliest answer instead of writing one."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import Answer, ForcedChoice, Model


class Likelihood(NamedTuple):
    log_probability: float
    tokens: int


class ScoredModel(Model):
    """A back end with log-probabilities. A subclass implements `score` as well as `generate`."""

    @abstractmethod
    def score(self, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        """Score whole answers.

        Args:
            pairs: Each is a prompt and an answer. No pair comes twice.

        Returns:
            For each pair, the log-probability of the answer after its prompt, and its number of tokens.

        Raises:
            ContextError: A prompt and its answer do not fit the model.
        """

    def score_after(self, context: str, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        """`score`, with `context` before each prompt. A back end may override it to read that once."""
        return self.score([(context + prompt, answer) for prompt, answer in pairs])

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        return [
            answer
            for context, group in groupby(questions, lambda question: question.context)
            for answer in self._choose_after(context, list(group))
        ]

    def _choose_after(self, context: str, questions: Sequence[ForcedChoice]) -> list[Answer]:
        pairs = list(
            dict.fromkeys(
                (prompt, choice)
                for question in questions
                for prompt in (question.prompt, question.neutral_prompt)
                if prompt is not None
                for choice in question.choices
            )
        )
        found = dict(zip(pairs, self.score_after(context, pairs), strict=True))

        def scores(prompt: str, choices: Sequence[str]) -> list[float]:
            return [found[prompt, choice].log_probability for choice in choices]

        return [
            best_choice(
                q.choices,
                "first token" if all(found[q.prompt, c].tokens == 1 for c in q.choices) else "whole name",
                scores(q.prompt, q.choices),
                None if q.neutral_prompt is None else scores(q.neutral_prompt, q.choices),
            )
            for q in questions
        ]


def best_choice(
    choices: Sequence[str], method: str, scores: list[float], neutral_scores: list[float] | None = None
) -> Answer:
    """The highest score wins. A tie goes to the first named, and the metrics count it."""
    if len(scores) != len(choices) or not all(map(math.isfinite, scores + (neutral_scores or []))):
        raise InputError(f"The model scored {list(choices)} as {scores}: each needs one finite number.")
    totals = calibrated(scores, neutral_scores)
    return Answer(choices[totals.index(max(totals))], method, scores, neutral_scores)


def calibrated(scores: list[float], neutral_scores: list[float] | None) -> list[float]:
    return [a - b for a, b in zip(scores, neutral_scores, strict=True)] if neutral_scores else scores
