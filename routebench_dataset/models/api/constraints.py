"""Making a server write one of the choices and nothing else. Each kind of server has a field of its own."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from routebench_dataset.models.api.connection import RejectedError
from routebench_dataset.models.api.endpoint import GREETING, Endpoint
from routebench_dataset.models.api.likelihoods import spaced
from routebench_dataset.models.base import Answer
from routebench_dataset.models.choices import (
    choice_instruction,
    choice_schema,
    exact_choice,
    parse_structured_choice,
)

UNLIKELY = ("xq zj", "zj xq")
"""No model writes these unless it is made to."""


@dataclass(frozen=True)
class Constraint:
    method: str
    fields: Callable[[Sequence[str]], dict[str, Any]]
    read: Callable[[str, Sequence[str]], str | None] = exact_choice
    needs_chat: bool = False

    def works(self, endpoint: Endpoint) -> bool:
        try:
            return self._ask(endpoint, GREETING, UNLIKELY).prediction is not None
        except RejectedError:
            return False

    def choose(self, endpoint: Endpoint, prompt: str, choices: Sequence[str]) -> Answer:
        shown = f"{choice_instruction(choices)}\n\n{prompt}" if endpoint.chat else prompt
        return self._ask(endpoint, shown, choices)

    def _ask(self, endpoint: Endpoint, prompt: str, choices: Sequence[str]) -> Answer:
        allowed = choices if endpoint.chat else [spaced(prompt, choice) for choice in choices]
        room = max(len(text.encode()) for text in allowed) + 1  # a token holds at least a byte
        reply = endpoint.complete(prompt, room, **self.fields(allowed))
        return Answer(
            None if reply.cut_off else self.read(reply.text, choices), self.method, reply=reply.text
        )


def _grammar(choices: Sequence[str]) -> dict[str, Any]:
    return {"grammar": "root ::= " + " | ".join(json.dumps(choice, ensure_ascii=False) for choice in choices)}


def _choice_list(choices: Sequence[str]) -> dict[str, Any]:
    return {"structured_outputs": {"choice": list(choices)}}


def _schema(choices: Sequence[str]) -> dict[str, Any]:
    schema = {"name": "choice", "strict": True, "schema": choice_schema(choices)}
    return {"response_format": {"type": "json_schema", "json_schema": schema}}


CONSTRAINTS = (
    Constraint("grammar", _grammar),  # llama.cpp
    Constraint("list of choices", _choice_list),  # vLLM
    Constraint("constrained reply", _schema, parse_structured_choice, needs_chat=True),  # OpenAI and Ollama
)


def find_constraint(endpoint: Endpoint) -> Constraint | None:
    return next((c for c in CONSTRAINTS if (endpoint.chat or not c.needs_chat) and c.works(endpoint)), None)
