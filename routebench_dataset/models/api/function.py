"""A Python callable as a model.

`f(prompt)` returns text, or a number. If it also has a parameter `choices`, that holds the options of a
forced choice, and it may return a score for each. When free text is wanted, `choices` is None.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from routebench_dataset.files import json_sha256
from routebench_dataset.models.base import Answer, ForcedChoice, Model
from routebench_dataset.models.choices import parse_choice
from routebench_dataset.models.scored import best_choice


class FunctionModel(Model):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.takes_choices, source = False, ""
        with suppress(
            OSError, TypeError, ValueError
        ):  # built-ins have no signature, and many things no source
            self.takes_choices = "choices" in inspect.signature(function).parameters
            source = inspect.getsource(function)
        name = getattr(function, "__qualname__", type(function).__qualname__)
        self.description = {"name": name, "backend": "python", "source": json_sha256(source)[:16]}

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        return [_text(self._call(prompt, None)) for prompt in prompts]

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        return [self._choose(question) for question in questions]

    def _choose(self, question: ForcedChoice) -> Answer:
        choices = list(question.choices)
        reply = self._call(question.text, choices)
        if isinstance(reply, str) or not isinstance(reply, Iterable):
            return Answer(parse_choice(_text(reply), choices), "parsed reply", reply=_text(reply))
        neutral = None
        if question.neutral_prompt:
            neutral = list(map(float, self._call(question.context + question.neutral_prompt, choices)))
        return best_choice(choices, "returned scores", list(map(float, reply)), neutral)

    def _call(self, prompt: str, choices: list[str] | None) -> Any:
        return self.function(prompt, choices=choices) if self.takes_choices else self.function(prompt)


def _text(reply: Any) -> str:
    return "" if reply is None else str(reply)
