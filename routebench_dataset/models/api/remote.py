"""What every model behind a network shares, and `anthropic:MODEL`."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from routebench_dataset.anthropic_api import Client, PromptTooLongError, Reply
from routebench_dataset.errors import InputError
from routebench_dataset.models.base import (
    Answer,
    ContextError,
    ForcedChoice,
    Item,
    Model,
    Output,
)
from routebench_dataset.progress import say
from routebench_dataset.replies import (
    NUMBER_SCHEMA,
    choice_instruction,
    choice_schema,
    parse_structured_choice,
)

CALLS_AT_ONCE = 8
GREETING = "The first box was sent to"
"""The prompt of the short calls that find out what is served."""
GREETING_TOKENS = 16
# Claude's thinking is on by default and counts against this. Only what is written is paid for.
MAX_TOKENS = 8192
SHOWN_CHARACTERS = 200


class RemoteModel(Model):
    advice: str
    """What to try if most replies hold no answer."""

    def __init__(self, calls_at_once: int | None, keep_going: bool) -> None:
        self.calls_at_once = CALLS_AT_ONCE if calls_at_once is None else calls_at_once
        if self.calls_at_once < 1:
            raise InputError(f"The number of calls at once must be 1 or more, not {calls_at_once}.")
        self.prompts_per_save = max(self.prompts_per_save, self.calls_at_once)
        self.keep_going = keep_going

    @abstractmethod
    def generate_numbers(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        """`generate`, where each reply should be a number. It is JSON if the API can enforce a schema."""

    def concurrently(self, call: Callable[[Item], Output], items: Sequence[Item]) -> list[Output]:
        """Call on each item. Once a failure is seen, no further call starts."""
        with ThreadPoolExecutor(self.calls_at_once) as pool:
            return list(pool.map(call, items))


def check_snapshot(first: str | None, latest: str | None) -> None:
    """A name can be an alias that moves to a newer model while we ask."""
    if latest != first:
        raise InputError(
            f"The API began as {first} and now answers as {latest}, so a score would mix two models. "
            "Give the name of one snapshot, or start again."
        )


def stop_if_unusable(model: Model, lines: Sequence[Mapping[str, Any]], *, done: int, total: int) -> None:
    """Judge the first answers of a server or an API. Call it before they are saved, so that none is reused.

    Args:
        model: Who answered.
        lines: The latest answers, each with its `prediction` and perhaps its `reply`.
        done: How many answers came before these.
        total: How many questions there are.

    Raises:
        InputError: Most of the first answers are unusable. If nothing is left to ask, that is a warning.
    """
    unusable = [line.get("reply", "") for line in lines if line["prediction"] is None]
    if done or not isinstance(model, RemoteModel) or 2 * len(unusable) <= len(lines):
        return
    example = next(filter(None, unusable), "")[:SHOWN_CHARACTERS]
    shown = f"One is {example!r}." if example else "They are empty, refused or cut off at their length limit."
    news = f"{len(unusable)} of the first {len(lines)} replies hold no answer. {shown} {model.advice}"
    if model.keep_going or len(lines) == total:
        say(f"Warning: {news}")
    else:
        raise InputError(f"{news} To ask the other {total - len(lines):,} regardless, add --keep-going.")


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
        """Calls that start together would each pay to fill the cache, so one for each context goes first."""
        ahead = list({key: item for item in items if (key := shared(item))}.values())
        early = dict(zip(ahead, self.concurrently(call, ahead), strict=True))
        return self.concurrently(lambda item: early[item] if item in early else call(item), items)


def _offered(question: ForcedChoice) -> Sequence[str]:
    """The instruction and the schema come before a cached context, so with one they list a fixed order."""
    return sorted(question.choices) if question.context else question.choices
