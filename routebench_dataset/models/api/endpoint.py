"""One model on an OpenAI-compatible server: HTTP, the settings that it takes, and cut prompts."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from routebench_dataset.anthropic_api import SERVER_KEY, is_loopback, key_variable, server_key
from routebench_dataset.errors import InputError
from routebench_dataset.files import public_name
from routebench_dataset.models.api.remote import GREETING, check_snapshot
from routebench_dataset.models.base import ContextError

PLAIN, CHAT = "completions", "chat/completions"
CHAT_TOKENS = 512
REASONING_TOKENS = 8192
# What is not set, vLLM and `transformers serve` take from the model's generation_config.json.
NO_PENALTY = {"repetition_penalty": 1.0, "frequency_penalty": 0}
NO_THINKING = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}

TIMEOUT = (10, 600)
RETRY = Retry(
    total=6,
    connect=1,
    backoff_factor=0.5,
    status_forcelist=(429, 500, 502, 503, 504, 529),
    allowed_methods=None,
    raise_on_status=False,
)
TOO_LONG = re.compile(r"context[ _](?:length|size|window)|model takes at most|prompt is too long")

SEAMS = (re.compile(r"(?<=\n)(?=.)|(?<=[.\]])(?= )"), re.compile(" "))  # lines and sentences, or else words
SEAM_TOKENS = 8
"""What splitting a text may add to its count."""
SPARSER = 0.75
"""A cut may keep as little as half of the context. Then the prompt has too few tokens for its length."""


class RejectedError(InputError):
    """The server understood the request and will not serve it."""

    def __init__(self, message: str, status: int, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status, self.parameter = status, parameter


class Connection:
    """HTTP to a server, with each failure as a message that says what to do."""

    def __init__(self, base_url: str, calls_at_once: int) -> None:
        parts = urlsplit(base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise InputError(f"--base-url looks like http://localhost:8000/v1. A key goes in {SERVER_KEY}.")
        self.url = base_url.rstrip("/") + ("" if parts.path.strip("/") else "/v1")
        self._key = server_key(self.url)
        self._session = requests.Session()
        self._session.auth = self._authorize  # without one, requests sends a password from ~/.netrc
        # A proxy from the environment would take the key off this machine as plain text.
        self._session.trust_env = parts.scheme == "https" or not is_loopback(self.url)
        for endpoint in (PLAIN, CHAT):
            adapter = HTTPAdapter(pool_maxsize=calls_at_once, max_retries=RETRY)
            self._session.mount(f"{self.url}/{endpoint}", adapter)

    def complete(self, endpoint: str, body: dict[str, Any]) -> dict[str, Any]:
        """The whole response, which has at least one of OpenAI's `choices`."""
        url = f"{self.url}/{endpoint}"
        response = self._send(url, body)
        with suppress(ValueError, LookupError, TypeError):
            if isinstance((found := response.json())["choices"][0], dict):
                return dict(found)
        raise InputError(f"{url} did not answer as OpenAI's API does: {self._shown(response.text)}")

    def models(self) -> dict[str, str | None]:
        """The names that the server lists, if any, each with its base model if it is an adapter."""
        try:
            listed = self._send(f"{self.url}/models").json()["data"]
            return {model["id"]: model.get("parent") for model in listed}
        except (ValueError, LookupError, TypeError):
            return {}

    def tokenize(self, name: str, text: str) -> list[int]:
        """A text's ids, from an endpoint that only llama.cpp has."""
        url = f"{self.url.removesuffix('/v1')}/tokenize"
        return list(self._send(url, {"model": name, "content": text}).json()["tokens"])

    def _authorize(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _send(self, url: str, body: dict[str, Any] | None = None) -> requests.Response:
        try:
            response = self._session.request(
                "POST" if body else "GET", url, json=body, timeout=TIMEOUT, allow_redirects=False
            )
        except requests.RequestException as error:
            cause = type(error).__name__
            raise InputError(f"No answer from {self.url} ({cause}). Is the server up?") from None
        status = response.status_code
        if response.is_redirect:
            target = self._shown(response.headers["Location"])
            raise InputError(f"{url} redirects to {target}. If you trust that server, give it as --base-url.")
        if response.ok:
            return response
        parameter = None
        with suppress(ValueError, LookupError, TypeError):
            parameter = response.json()["error"]["param"]
        # OpenAI also answers 403 to a parameter that a model lacks.
        if status == 401 or (status == 403 and not parameter):
            raise InputError(f"{self.url} wants a valid key ({status}). Set {key_variable(self.url)}.")
        message = f"{url} answered {status}: {self._shown(response.text)}"
        if TOO_LONG.search(response.text):
            raise ContextError(message)
        raise InputError(message) if status == 429 else RejectedError(message, status, parameter)

    def _shown(self, text: str) -> str:
        return (text.replace(self._key, "[key]") if self._key else text)[:300]


@dataclass(frozen=True)
class Completion:
    text: str
    cut_off: bool
    """It reached its length limit."""
    logprobs: dict[str, Any]


class Endpoint:
    """Completions from one model, as greedy as its server allows."""

    def __init__(self, connection: Connection, name: str, chat: bool) -> None:
        self.connection, self.name, self.chat = connection, name, chat
        self._settings: dict[str, Any] = {"temperature": 0, **(NO_THINKING if chat else {}), **NO_PENALTY}
        self._reasons = False
        greeted = self._agree_on_settings()
        # The fingerprint names the serving software. OpenAI's differs between calls to one snapshot.
        self.fingerprint, self.snapshot = greeted.get("system_fingerprint"), _snapshot(greeted)
        self._truncation = _TruncationCheck(lambda prompt: _prompt_tokens(self._post(prompt, 1)))

    @property
    def greedy(self) -> bool:
        return "temperature" in self._settings

    def complete(self, prompt: str, max_tokens: int, **fields: Any) -> Completion:
        """Continue a prompt for `max_tokens`. A chat reply has room for a preamble, whatever that is."""
        response = self._post(prompt, CHAT_TOKENS if self.chat else max_tokens, **fields)
        check_snapshot(self.snapshot, _snapshot(response))
        if not self._reasons:  # OpenAI refuses a long prompt, and each count would be paid for in thoughts
            self._truncation.check(prompt, _prompt_tokens(response))
        choice = response["choices"][0]
        text = (choice.get("message") or {}).get("content") if self.chat else choice.get("text")
        cut_off = choice.get("finish_reason") in ("length", "content_filter")
        return Completion(str(text or ""), cut_off, choice.get("logprobs") or {})

    def _post(self, prompt: str, max_tokens: int, **fields: Any) -> dict[str, Any]:
        shown = {"messages": [{"role": "user", "content": prompt}]} if self.chat else {"prompt": prompt}
        limit = {"max_completion_tokens": REASONING_TOKENS} if self._reasons else {"max_tokens": max_tokens}
        body = {"model": self.name, **shown, **limit, **self._settings, **fields}
        return self.connection.complete(CHAT if self.chat else PLAIN, body)

    def _agree_on_settings(self) -> dict[str, Any]:
        """Give up each setting that the server rejects, until it answers."""
        while True:
            try:
                return self._post(GREETING, 1)
            except RejectedError as error:
                if error.status == 404:
                    raise InputError(f"{error} {self._what_is_served()}") from None
                if error.status not in (400, 403, 422) or not self._give_up_one(error):
                    raise

    def _give_up_one(self, error: RejectedError) -> bool:
        if error.parameter == "max_tokens" and not self._reasons:  # as OpenAI's reasoning models answer
            self._reasons = True
            return True
        # The temperature goes only when the server blames it by name: without it, replies are samples.
        optional = [name for name in self._settings if name != "temperature"]
        blamed = [name for name in self._settings if name == error.parameter]
        suspects = blamed or [name for name in optional if name in str(error)] or optional
        if suspects:
            del self._settings[suspects[0]]
        return bool(suspects)

    def _what_is_served(self) -> str:
        served = self.connection.models()
        if served and self.name not in served:
            return (
                f"It lists {', '.join(list(served)[:10])}. If {self.name} is an adapter that the server "
                "cannot load, as vLLM cannot with `modules_to_save`, merge it into its base and serve that."
            )
        return "Check the model's name and the address." if self.chat else "A chat model may need --chat."


def _snapshot(response: dict[str, Any]) -> str | None:
    """llama.cpp may report the path of its file."""
    return public_name(str(model)) if (model := response.get("model")) else None


def _prompt_tokens(response: dict[str, Any]) -> int:
    return int((response.get("usage") or {}).get("prompt_tokens") or 0)


class _TruncationCheck:
    """Notices that a server cut a prompt. Ollama does so, and answers as if all were well.

    Only the count of prompt tokens shows it, and we lack the tokenizer. But a prompt that was read whole has
    as many tokens as its two halves together. Counting those costs two calls, so it is done only for a prompt
    unlike the ones that were found whole.
    """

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
