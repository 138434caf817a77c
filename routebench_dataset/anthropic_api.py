"""Which API key may go to which server, and one request to the Anthropic API."""

import os
import re
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from routebench_dataset.errors import InputError, require

OPENAI_KEY, SERVER_KEY = "OPENAI_API_KEY", "ROUTEBENCH_API_KEY"
_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", re.IGNORECASE)
RETRIES = 6  # the SDK waits and retries on 429, 529 and lost connections
SCHEMA_ATTEMPTS = 3


def key_variable(url: str) -> str:
    """The environment variable with a server's key. OPENAI_API_KEY is often set for other programs."""
    return OPENAI_KEY if _OPENAI.fullmatch(url) else SERVER_KEY


def server_key(url: str) -> str:
    """The key for an OpenAI-compatible server, which is empty if none is set."""
    variable = key_variable(url)
    if key := os.environ.get(variable, "").strip():
        _check_encrypted(url, variable)
    return key


def _check_encrypted(url: str, variable: str) -> None:
    """Refuse to send a key over a network as plain text."""
    parts = urlsplit(url)
    if parts.scheme != "https" and not is_loopback(url):
        raise InputError(
            f"The key in {variable} would go to {parts.hostname} unencrypted. Give an https address, or "
            "forward the port to localhost with `ssh -L`. If the server needs no key, unset the variable."
        )


def is_loopback(url: str) -> bool:
    parts = urlsplit(url)
    if "@" in parts.netloc:  # URL parsers disagree on which part is then the host
        return False
    try:
        return ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


class PromptTooLongError(InputError):
    """The prompt does not fit the model's context."""


@dataclass(frozen=True)
class Reply:
    model: str
    stop_reason: str | None
    text: str
    input_tokens: int
    output_tokens: int


class Client:
    def __init__(self, model: str) -> None:
        require("anthropic")
        import anthropic

        self._model = model
        try:
            configured = anthropic.Anthropic(max_retries=RETRIES)
        except anthropic.AnthropicError as error:
            raise InputError(f"Cannot set up the Anthropic client: {error}") from None
        if not (configured.api_key or configured.auth_token or configured.credentials):
            raise InputError("There is no API key. Set ANTHROPIC_API_KEY.")
        _check_encrypted(str(configured.base_url), "ANTHROPIC_API_KEY")
        # The SDK's default client takes the key along on a redirect, and through a proxy as plain text.
        encrypted = configured.base_url.scheme == "https"
        http_client = anthropic.DefaultHttpxClient(follow_redirects=False, trust_env=encrypted)
        self._sdk = configured.copy(http_client=http_client)

    def close(self) -> None:
        self._sdk.close()

    def ask(
        self, prompt: str, max_tokens: int, schema: Any = None, system: str | None = None, cached: str = ""
    ) -> Reply:
        """The reply to one message, as JSON that fits `schema` if there is one.

        `cached` goes before the prompt. The API keeps it for the next calls with this schema and system text.
        """
        blocks = [
            {"type": "text", "text": cached, "cache_control": {"type": "ephemeral"}},
            {"type": "text", "text": prompt},
        ]
        replies = []
        for _ in range(SCHEMA_ATTEMPTS):
            replies.append(self._send(blocks if cached else prompt, max_tokens, schema, system))
            if replies[-1].stop_reason != "schema_enforcement_failed":
                break
        return replace(
            replies[-1],
            input_tokens=sum(reply.input_tokens for reply in replies),
            output_tokens=sum(reply.output_tokens for reply in replies),
        )

    def _send(self, content: Any, max_tokens: int, schema: Any, system: str | None) -> Reply:
        import anthropic

        try:
            # Not `messages.parse`, which hides the stop reason of a truncated or refused reply.
            message = self._sdk.messages.create(
                model=self._model,
                max_tokens=max_tokens,
                system=system or anthropic.omit,
                messages=[{"role": "user", "content": content}],
                output_config={"format": {"type": "json_schema", "schema": schema}}
                if schema
                else anthropic.omit,
            )
        except (anthropic.AuthenticationError, anthropic.PermissionDeniedError) as error:
            raise InputError(
                f"The API refused the key ({error.status_code}). Check ANTHROPIC_API_KEY."
            ) from None
        except anthropic.NotFoundError:
            raise InputError(f"The API knows no model {self._model!r}. Choose another.") from None
        except anthropic.AnthropicError as error:
            if isinstance(error, anthropic.APIStatusError) and error.response.is_redirect:
                raise InputError("The API redirects elsewhere. Check ANTHROPIC_BASE_URL.") from None
            cause = str(error).rstrip(".")
            for secret in filter(None, (self._sdk.api_key, self._sdk.auth_token)):
                cause = cause.replace(secret, "[key]")
            if "prompt is too long" in cause:
                raise PromptTooLongError(f"The API refused a prompt: {cause}.") from None
            raise InputError(f"The API call failed: {cause}. Run the same command again to go on.") from None
        text = "".join(block.text for block in message.content if block.type == "text")
        usage = message.usage
        return Reply(message.model, message.stop_reason, text, usage.input_tokens, usage.output_tokens)
