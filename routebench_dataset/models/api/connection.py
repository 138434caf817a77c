"""HTTP to an OpenAI-compatible server, with its failures as messages that say what to do."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from routebench_dataset.api_keys import SERVER_KEY, is_loopback, key_variable, server_key
from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ContextError

PLAIN, CHAT = "completions", "chat/completions"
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


class RejectedError(InputError):
    """The server understood the request and will not serve it."""

    def __init__(self, message: str, status: int, parameter: str | None = None) -> None:
        super().__init__(message)
        self.status, self.parameter = status, parameter


class Connection:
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
        """A text's ids, from an endpoint of llama.cpp's own. Other servers give none."""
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
