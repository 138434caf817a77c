"""`anthropic:MODEL`. The API gives no log-probabilities, so a schema constrains the reply to the choices."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from routebench_dataset.anthropic_api import Client, PromptTooLongError, Reply
from routebench_dataset.models.api.remote import GREETING, RemoteModel, check_snapshot
from routebench_dataset.models.base import Answer, ContextError, ForcedChoice, Item, Output
from routebench_dataset.models.choices import choice_instruction, choice_schema, parse_structured_choice
from routebench_dataset.replies import NUMBER_SCHEMA

# Thinking is on by default and counts against this. Only what is written is paid for.
MAX_TOKENS = 8192
GREETING_TOKENS = 16


class AnthropicModel(RemoteModel):
    advice = "Try another model: this one declines the questions, or thinks for too long."

    def __init__(self, name: str, *, calls_at_once: int | None = None, keep_going: bool = False) -> None:
        super().__init__(calls_at_once, keep_going)
        self.client = Client(name)
        self._snapshot = self.client.ask(GREETING, GREETING_TOKENS).model
        # The API takes no temperature, so its replies are samples.
        self.description = {"name": name, "backend": "anthropic", "sampled": True, "snapshot": self._snapshot}

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        return self.generate_after("", prompts, max_tokens, instruction)

    def generate_after(
        self, context: str, prompts: Sequence[str], max_tokens: int, instruction: str
    ) -> list[str]:
        return self._cache_first(lambda p: self._write(context, p, instruction), prompts, lambda _: context)

    def generate_numbers(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        return self.concurrently(lambda prompt: self._write("", prompt, instruction, NUMBER_SCHEMA), prompts)

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        return self._cache_first(self._choose, questions, lambda q: q.context and (q.context, *_offered(q)))

    def _choose(self, question: ForcedChoice) -> Answer:
        choices = _offered(question)
        instruction, schema = choice_instruction(choices), choice_schema(choices)
        reply = self._ask(question.context, question.prompt, instruction, schema)
        choice = parse_structured_choice(reply.text, choices) if reply.stop_reason == "end_turn" else None
        return Answer(choice, "constrained reply", reply=reply.text)

    def _write(self, context: str, prompt: str, instruction: str, schema: Any = None) -> str:
        reply = self._ask(context, prompt, instruction, schema)
        return reply.text.strip() if reply.stop_reason == "end_turn" else ""

    def _ask(self, context: str, prompt: str, instruction: str, schema: Any) -> Reply:
        try:
            reply = self.client.ask(prompt, MAX_TOKENS, schema, instruction, cached=context)
        except PromptTooLongError as error:
            raise ContextError(str(error)) from None
        check_snapshot(self._snapshot, reply.model)
        return reply

    def _cache_first(
        self, call: Callable[[Item], Output], items: Sequence[Item], shared: Callable[[Item], Hashable]
    ) -> list[Output]:
        """Calls that start together would each pay to fill the cache, so one goes ahead of its like."""
        ahead = list({key: item for item in items if (key := shared(item))}.values())
        early = dict(zip(ahead, self.concurrently(call, ahead), strict=True))
        return self.concurrently(lambda item: early[item] if item in early else call(item), items)


def _offered(question: ForcedChoice) -> Sequence[str]:
    """The instruction and the schema come before a cached context, so with one they list a fixed order."""
    return sorted(question.choices) if question.context else question.choices
