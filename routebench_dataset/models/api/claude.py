"""`anthropic:MODEL`. The API gives no log-probabilities, so a schema constrains the reply to the choices."""

import json
from collections.abc import Sequence

from routebench_dataset.anthropic_api import Client
from routebench_dataset.models.base import Answer, ForcedChoice, Model, choice_instruction, concurrently

# Room for a model that thinks before it answers. Replies are short, and only what is written is paid for.
MAX_TOKENS = 2048


class AnthropicModel(Model):
    def __init__(self, name: str) -> None:
        self.client = Client(name)
        self.description = {"name": name, "backend": "anthropic"}

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        def ask(prompt: str) -> str:
            reply = self.client.ask(prompt, MAX_TOKENS, system=instruction)
            return reply.text.strip() if reply.stop_reason == "end_turn" else ""

        return concurrently(ask, prompts)

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        return concurrently(self._choose, questions)

    def _choose(self, question: ForcedChoice) -> Answer:
        schema = {
            "type": "object",
            "properties": {"answer": {"type": "string", "enum": list(question.choices)}},
            "required": ["answer"],
            "additionalProperties": False,
        }
        reply = self.client.ask(question.prompt, MAX_TOKENS, schema, choice_instruction(question.choices))
        try:
            choice = json.loads(reply.text)["answer"] if reply.stop_reason == "end_turn" else None
        except (json.JSONDecodeError, KeyError, TypeError):
            choice = None
        return Answer(choice if choice in question.choices else None, "constrained reply", reply=reply.text)
