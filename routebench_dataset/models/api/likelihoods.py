"""The ways to get log-probabilities from a server: of whole answers, or of the likeliest next tokens."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate
from typing import NamedTuple

from routebench_dataset.errors import InputError
from routebench_dataset.models.api.endpoint import Completion, Endpoint, RejectedError
from routebench_dataset.models.api.remote import GREETING
from routebench_dataset.models.base import Answer, ForcedChoice
from routebench_dataset.models.scored import Likelihood, best_choice
from routebench_dataset.replies import choice_instruction, parse_choice, without_thinking

ENDING = 48
"""The characters of a prompt that can change its answer's tokens."""
CACHED_PROMPTS = 256
METHOD = "top log-probabilities"
CHAT_LENGTHS = (20, 5)
PLAIN_LENGTHS = (1000, 20, 5)
"""Tried in turn. A base model seldom ranks a queue's name high, and llama.cpp lists any number of tokens."""

TopList = Mapping[str, float]
Lists = Callable[[str], TopList]
"""From what is written so far to the list that follows it, which is empty if it is unknown."""


class Scorer(ABC):
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    @abstractmethod
    def works(self) -> bool:
        """Whether the server can do this. Many accept a field and ignore it, so only the reply tells."""

    @abstractmethod
    def score(self, prompt: str, answer: str) -> Likelihood: ...


class EchoScorer(Scorer):
    """The server echoes a prompt with the log-probability of each token, as vLLM does."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self.echo = lru_cache(CACHED_PROMPTS)(self._echo)

    def works(self) -> bool:
        try:
            return len(self.echo(GREETING)) > 2
        except (RejectedError, KeyError, TypeError):
            return False

    def score(self, prompt: str, answer: str) -> Likelihood:
        # The prompt is echoed alone too: its tokens, not a character offset, say where the answer starts.
        head, whole = self.echo(prompt), self._echo(prompt + _spaced(prompt, answer))
        _check_seam([token for token, _ in head], [token for token, _ in whole], answer)
        values = [value for _, value in whole[len(head) :]]
        return Likelihood(sum(values), len(values))

    def _echo(self, text: str) -> list[tuple[str, float]]:
        found = self.endpoint.complete(text, 1, echo=True, logprobs=1).logprobs
        return list(zip(found["tokens"], found["token_logprobs"], strict=True))[:-1]  # less the generated one


class ForcingScorer(Scorer):
    """A grammar makes llama.cpp write the answer's tokens, and it tells how likely each was without it."""

    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._ids = lru_cache(CACHED_PROMPTS)(lambda text: endpoint.connection.tokenize(endpoint.name, text))

    def works(self) -> bool:
        try:
            # A server that reported probabilities after the grammar would call this answer certain.
            return self.score(GREETING, "xq zj").log_probability < -1
        except (ValueError, LookupError, TypeError):
            return False

    def score(self, prompt: str, answer: str) -> Likelihood:
        head, whole = self._ids(prompt[-ENDING:]), self._ids(prompt[-ENDING:] + _spaced(prompt, answer))
        _check_seam(head, whole, answer)
        ids = whole[len(head) :]
        grammar = "root ::= " + " ".join(f"<[{token}]>" for token in ids)
        written = self.endpoint.complete(prompt, len(ids), grammar=grammar, logprobs=1).logprobs["content"]
        if [step["id"] for step in written] != ids:
            raise InputError(f"The server did not report each token of {answer!r}, so it cannot be scored.")
        return Likelihood(sum(step["logprob"] for step in written), len(ids))


def find_scorer(endpoint: Endpoint) -> Scorer | None:
    return next(
        (scorer for scorer in (EchoScorer(endpoint), ForcingScorer(endpoint)) if scorer.works()), None
    )


def _spaced(prompt: str, answer: str) -> str:
    """An answer as it would continue the prompt."""
    return answer if prompt[-1:].isspace() else f" {answer}"


def _check_seam(head: list[int] | list[str], whole: list[int] | list[str], answer: str) -> None:
    if len(whole) <= len(head) or whole[: len(head)] != head:
        raise InputError(f"The server merges {answer!r} with the prompt's end. End the prompt otherwise.")


class Bounds(NamedTuple):
    low: float
    high: float


class TopTokens:
    """Chooses by the top log-probabilities of the next token.

    A token that is missing from a list is no likelier than the last one on it, and nothing more is known. So
    each choice gets bounds, and one wins only if it wins whatever the missing values are.
    """

    def __init__(self, endpoint: Endpoint, length: int) -> None:
        self.endpoint = endpoint
        self._fields = {"logprobs": True, "top_logprobs": length} if endpoint.chat else {"logprobs": length}

    def works(self) -> bool:
        try:
            return any(top for _, top in _steps(self._complete(GREETING)))
        except RejectedError:
            return False

    def choose(self, question: ForcedChoice) -> Answer | None:
        """None if the lists do not settle it. They never hold enough to calibrate on a neutral prompt."""
        if question.neutral_prompt is not None:
            return None
        return self._choose_by_reply(question) if self.endpoint.chat else self._choose_by_asking(question)

    def _choose_by_asking(self, question: ForcedChoice) -> Answer | None:
        @cache
        def lists(written: str) -> TopList:
            steps = _steps(self._complete(question.text + written))
            return steps[0][1] if steps else {}

        return _settle(
            question.choices, [_bounds(_spaced(question.text, c), lists) for c in question.choices]
        )

    def _choose_by_reply(self, question: ForcedChoice) -> Answer | None:
        """A chat cannot be continued, so only the lists along its reply are known."""
        reply = self._complete(f"{choice_instruction(question.choices)}\n\n{question.text}")
        steps = _steps(reply)
        first = steps[0][0] if steps else ""
        # Where the model thought first, the first list is that of a thought.
        if reply.cut_off or not (first and without_thinking(reply.text).startswith(first.strip())):
            return None
        starts = accumulate((token for token, _ in steps), initial="")
        known = {start: top for start, (_, top) in zip(starts, steps, strict=False)}
        gap = " " * first.startswith(" ")  # some tokenizers open a reply with a space
        bounds = [_bounds(gap + c, lambda written: known.get(written, {})) for c in question.choices]
        settled = _settle(question.choices, bounds)
        # In a reply that opens with other words, the first list need not favour the choice that follows.
        stated = parse_choice(reply.text, question.choices)
        return settled if settled and settled.prediction == stated else None

    def _complete(self, prompt: str) -> Completion:
        return self.endpoint.complete(prompt, 1, **self._fields)


def find_top_tokens(endpoint: Endpoint) -> TopTokens | None:
    lengths = CHAT_LENGTHS if endpoint.chat else PLAIN_LENGTHS
    return next((top for length in lengths if (top := TopTokens(endpoint, length)).works()), None)


def _steps(completion: Completion) -> list[tuple[str, TopList]]:
    """Each token that was written, and the list that it was picked from, in either of OpenAI's shapes."""
    found = completion.logprobs
    if not found.get("content"):
        return list(zip(found.get("tokens") or [], found.get("top_logprobs") or [], strict=False))
    return [
        (step["token"], {top["token"]: top["logprob"] for top in reversed(step.get("top_logprobs") or [])})
        for step in found["content"]
    ]


def _bounds(rest: str, lists: Lists, written: str = "") -> Bounds:
    """Bound the log-probability that `rest` comes next, in one token or in several."""
    top = lists(written)
    if rest in top:
        return Bounds(top[rest], top[rest])
    low, high = -math.inf, min(top.values(), default=0.0)
    for token, value in top.items():
        if token.strip() and rest.startswith(token):
            after = _bounds(rest.removeprefix(token), lists, written + token)
            low, high = max(low, value + after.low), max(high, value + after.high)
    return Bounds(low, high)


def _settle(choices: Sequence[str], bounds: list[Bounds]) -> Answer | None:
    if all(low == high for low, high in bounds):
        return best_choice(choices, METHOD, [low for low, _ in bounds])
    best = max(range(len(choices)), key=lambda index: bounds[index].low)
    beaten = all(bounds[best].low > other.high for index, other in enumerate(bounds) if index != best)
    return Answer(choices[best], METHOD) if beaten else None
