"""One model on a server, asked for greedy text with whichever settings that server takes."""

from dataclasses import dataclass
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.files import public_name
from routebench_dataset.models.api.connection import CHAT, PLAIN, Connection, RejectedError
from routebench_dataset.models.api.cut_prompts import CutWatch
from routebench_dataset.models.api.remote import GREETING, check_snapshot

CHAT_TOKENS = 512
REASONING_TOKENS = 8192
# What is not set, vLLM and `transformers serve` take from the model's generation_config.json.
NO_PENALTY = {"repetition_penalty": 1.0, "frequency_penalty": 0}
NO_THINKING = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}


@dataclass(frozen=True)
class Completion:
    text: str
    cut_off: bool
    """It reached its length limit."""
    logprobs: dict[str, Any]


class Endpoint:
    def __init__(self, connection: Connection, name: str, chat: bool) -> None:
        self.connection, self.name, self.chat = connection, name, chat
        self._settings: dict[str, Any] = {"temperature": 0, **(NO_THINKING if chat else {}), **NO_PENALTY}
        self._reasons = False
        greeted = self._agree_on_settings()
        # The fingerprint names the serving software. OpenAI's differs between calls to one snapshot.
        self.fingerprint, self.snapshot = greeted.get("system_fingerprint"), _snapshot(greeted)
        self._watch = CutWatch(lambda prompt: _prompt_tokens(self._post(prompt, 1)))

    @property
    def greedy(self) -> bool:
        return "temperature" in self._settings

    def complete(self, prompt: str, max_tokens: int, **fields: Any) -> Completion:
        """Continue a prompt for `max_tokens`. A chat reply has room for a preamble, whatever that is."""
        response = self._post(prompt, CHAT_TOKENS if self.chat else max_tokens, **fields)
        check_snapshot(self.snapshot, _snapshot(response))
        if not self._reasons:  # OpenAI refuses a long prompt, and each count would be paid for in thoughts
            self._watch.check(prompt, _prompt_tokens(response))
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
