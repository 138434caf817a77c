"""The two ways to get a whole answer's log-probability from a server, as a local model would give it."""

from abc import ABC, abstractmethod
from functools import lru_cache

from routebench_dataset.errors import InputError
from routebench_dataset.models.api.connection import RejectedError
from routebench_dataset.models.api.endpoint import Endpoint
from routebench_dataset.models.api.remote import GREETING
from routebench_dataset.models.scored import Likelihood

ENDING = 48
"""The characters of a prompt that can change its answer's tokens."""
REMEMBERED = 256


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
        self.echo = lru_cache(REMEMBERED)(self._echo)

    def works(self) -> bool:
        try:
            return len(self.echo(GREETING)) > 2
        except (RejectedError, KeyError, TypeError):
            return False

    def score(self, prompt: str, answer: str) -> Likelihood:
        # The prompt is echoed alone too: its tokens, not a character offset, say where the answer starts.
        head, whole = self.echo(prompt), self._echo(prompt + spaced(prompt, answer))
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
        self._ids = lru_cache(REMEMBERED)(lambda text: endpoint.connection.tokenize(endpoint.name, text))

    def works(self) -> bool:
        try:
            # A server that reported probabilities after the grammar would call this answer certain.
            return self.score(GREETING, "xq zj").log_probability < -1
        except (ValueError, LookupError, TypeError):
            return False

    def score(self, prompt: str, answer: str) -> Likelihood:
        head, whole = self._ids(prompt[-ENDING:]), self._ids(prompt[-ENDING:] + spaced(prompt, answer))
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


def spaced(prompt: str, answer: str) -> str:
    """An answer as it would continue the prompt."""
    return answer if prompt[-1:].isspace() else f" {answer}"


def _check_seam(head: list[int] | list[str], whole: list[int] | list[str], answer: str) -> None:
    if len(whole) <= len(head) or whole[: len(head)] != head:
        raise InputError(f"The server merges {answer!r} with the prompt's end. End the prompt otherwise.")
