"""An OpenAI-compatible server, such as vLLM.

If its completions endpoint echoes a prompt's log-probabilities, whole answers are scored as for a local
model. Otherwise, and with `chat`, the reply is parsed.
"""

import os
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import Answer, ContextError, ForcedChoice, Model, concurrently, first_line
from routebench_dataset.models.scored import Likelihood, ScoredModel

CHAT_TOKENS = 512
TIMEOUT = (10, 600)
RETRY = Retry(
    total=6,
    connect=1,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504, 529),
    allowed_methods=None,
)


class RejectedError(InputError):
    """The server understood the request and will not serve it."""


class ServerModel(ScoredModel):
    def __init__(self, name: str, base_url: str, *, chat: bool = False) -> None:
        parts = urlsplit(base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.username or parts.query:
            raise InputError("--base-url looks like http://localhost:8000/v1. A key goes in OPENAI_API_KEY.")
        self.name, self.chat = name, chat
        self.url = base_url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")
        self.key = os.environ.get("OPENAI_API_KEY", "").strip()
        self.session = requests.Session()
        self.session.mount(self.url, HTTPAdapter(max_retries=RETRY))
        self._no_thinking = {"chat_template_kwargs": {"enable_thinking": False}}
        self.has_scores = not chat and self._echoes()
        self.description = {
            "name": name,
            "backend": "server",
            "url": self.url,
            "chat": chat,
            "scores": self.has_scores,
        }

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        return super().choose(questions) if self.has_scores else Model.choose(self, questions)

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        # The prompt is echoed alone too: its token count, not a character offset, says where an answer
        # starts.
        wholes = [prompt + " " * (not prompt[-1:].isspace()) + answer for prompt, answer in pairs]
        texts = list(dict.fromkeys([prompt for prompt, _ in pairs] + wholes))
        echoed = dict(zip(texts, concurrently(self._echo, texts), strict=True))
        likelihoods = []
        for (prompt, answer), whole in zip(pairs, wholes, strict=True):
            head, tokens = [token for token, _ in echoed[prompt]], echoed[whole]
            if len(tokens) <= len(head) or [token for token, _ in tokens[: len(head)]] != head:
                raise InputError(
                    f"The server merges {answer!r} with the prompt's end. End the prompt otherwise."
                )
            values = [value for _, value in tokens[len(head) :]]
            likelihoods.append(Likelihood(sum(values), len(values)))
        return likelihoods

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        def ask(prompt: str) -> str:
            if not self.chat:
                return first_line(self._post("completions", prompt=prompt, max_tokens=max_tokens)["text"])
            reply = self._chat(f"{instruction}\n\n{prompt}")
            if reply.get("finish_reason") == "length":  # it may be the middle of a thought
                return ""
            return str(reply["message"]["content"] or "").rpartition("</think>")[2].strip()

        return concurrently(ask, prompts)

    def _chat(self, text: str) -> Any:
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": CHAT_TOKENS}
        try:
            return self._post("chat/completions", **body, **self._no_thinking)
        except RejectedError:
            self._no_thinking = {}  # not every server knows the switch
            return self._post("chat/completions", **body)

    def _echoes(self) -> bool:
        try:
            return len(self._echo("The first box was sent to")) > 2
        except (RejectedError, KeyError, TypeError):
            return False

    def _echo(self, text: str) -> list[tuple[str, float]]:
        found = self._post("completions", prompt=text, max_tokens=1, echo=True, logprobs=1)["logprobs"]
        return list(zip(found["tokens"], found["token_logprobs"], strict=True))[:-1]  # less the generated one

    def _post(self, endpoint: str, **body: Any) -> Any:
        headers = {"Authorization": f"Bearer {self.key}"} if self.key else {}
        body |= {"model": self.name, "temperature": 0}
        try:
            response = self.session.post(
                f"{self.url}/{endpoint}", json=body, headers=headers, timeout=TIMEOUT
            )
        except requests.RequestException as error:
            raise InputError(
                f"No answer from {self.url} ({type(error).__name__}). Is the server up?"
            ) from None
        if response.status_code in (401, 403):
            raise InputError(f"{self.url} refused the key ({response.status_code}). Check OPENAI_API_KEY.")
        detail = (response.text.replace(self.key, "[key]") if self.key else response.text)[:300]
        if not response.ok:
            error_type = ContextError if "context length" in detail else RejectedError
            raise error_type(f"{self.url}/{endpoint} answered {response.status_code}: {detail}")
        try:
            return response.json()["choices"][0]
        except (ValueError, LookupError, TypeError):
            raise InputError(f"{self.url}/{endpoint} did not answer as OpenAI's API does: {detail}") from None
