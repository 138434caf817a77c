"""The interface that evaluation knows. A back end must generate text; all else has a default."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from routebench_dataset.errors import InputError
from routebench_dataset.files import parse_json
from routebench_dataset.models.record import ModelRecord
from routebench_dataset.replies import CutReply, answer_schema, plain_text, stated_values, without_thinking
from routebench_dataset.rules.questions import Question, under_rule

_SENT = r"(?:(?:was|is|(?:would|will|should) be) (?:sent|routed|assigned)|(?:would|will|should) go|goes) to"
# Any subject but these may be another item: "The painted sofa goes to Cedar."
_LEAD = rf"(?:(?:it|this item) )?{_SENT}(?: the)?|it"


def choice_instruction(choices: Sequence[str]) -> str:
    lines = "\n".join(choices)
    return f"Complete the user's text with exactly one of these lines, and nothing else:\n{lines}"


def choice_schema(choices: Sequence[str]) -> dict[str, Any]:
    return answer_schema({"type": "string", "enum": list(choices)})


def parse_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The one choice that a reply states. To name one is not enough: "Not Cedar" names Cedar."""
    if not isinstance(reply, CutReply) and (exact := exact_choice(without_thinking(reply), choices)):
        return exact
    names = "|".join(map(re.escape, sorted(choices, key=len, reverse=True)))
    text = re.sub(rf"\b({names}) queue\b", r"\1", plain_text(reply), flags=re.IGNORECASE)
    written = stated_values(text, rf"(?:{names})(?!\w)", _LEAD, cut=isinstance(reply, CutReply))
    stated = {exact_choice(name, choices) for name in written}
    return stated.pop() if len(stated) == 1 else None


def parse_structured_choice(reply: str, choices: Sequence[str]) -> str | None:
    """The choice in a reply that should fit `choice_schema`."""
    try:
        return exact_choice(str(parse_json(reply)["answer"]), choices)
    except (ValueError, KeyError, TypeError):
        return None


def exact_choice(text: str, choices: Sequence[str]) -> str | None:
    """The choice that is the whole text. Capitals matter only where nothing else tells two choices apart."""
    text = text.strip()
    alike = [choice for choice in choices if choice.casefold() == text.casefold()]
    return text if text in alike else alike[0] if len(alike) == 1 else None


CHOICE_TOKENS = 32

Item = TypeVar("Item")
Output = TypeVar("Output")


class ContextError(InputError):
    """A prompt does not fit the model. Nothing is ever truncated."""


@dataclass(frozen=True)
class ForcedChoice:
    """What a model is shown of a question."""

    prompt: str
    choices: tuple[str, ...]
    neutral_prompt: str | None = None
    """If given, each choice's log-probability after this prompt is subtracted from its score."""
    context: str = ""
    """Documents that many questions share. They go before both prompts, and end with their own separator."""

    @classmethod
    def of(cls, question: Question, recollection: str | None = None) -> Self:
        """In the `self` condition, the model's `recollection` of the rule goes above the prompt."""
        prompt = question["prompt"] if recollection is None else under_rule(recollection, question["prompt"])
        return cls(
            prompt, tuple(question["choices"]), question["neutral_prompt"], question.get("context", "")
        )

    @property
    def text(self) -> str:
        """All that the model reads."""
        return self.context + self.prompt


@dataclass(frozen=True)
class Answer:
    prediction: str | None
    """One of the choices, or None if the reply stated none."""
    method: str
    """How the choice was made, such as "first token" or "parsed reply"."""
    scores: list[float] | None = None
    neutral_scores: list[float] | None = None
    reply: str | None = None


class Model(ABC):
    """A back end that reads text. A subclass sets `description` and implements `generate`."""

    description: dict[str, Any]
    """What is recorded beside the results. Saved answers are reused only if it is unchanged.

    A `checksum` in it vouches for everything that decides the answers, so that none is asked again.
    """
    record = ModelRecord()
    """For an adapter or an export of ours, the rules that it was trained on."""
    tokenizer: Any = None
    """That of a transformers model."""
    prompts_per_save = 32
    """How much work an interruption may cost."""

    @abstractmethod
    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        """Continue prompts greedily.

        Args:
            prompts: Plain text.
            max_tokens: The most to write after each.
            instruction: What is wanted, for back ends that reply to text rather than continue it.

        Returns:
            One continuation for each prompt.

        Raises:
            ContextError: A prompt does not fit the model.
        """

    def generate_after(
        self, context: str, prompts: Sequence[str], max_tokens: int, instruction: str
    ) -> list[str]:
        """`generate`, with `context` before each prompt. A back end may override it to read that once."""
        return self.generate([context + prompt for prompt in prompts], max_tokens, instruction)

    def keeping_context(self) -> AbstractContextManager[None]:
        """A span in which the model does not change, so that it may keep what it has encoded."""
        return nullcontext()

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        """Answer forced choices. By default, each choice is parsed from a generated reply.

        Args:
            questions: Each has a prompt and its choices.

        Returns:
            One answer for each question.
        """
        answers: dict[ForcedChoice, Answer] = {}
        for choices in dict.fromkeys(question.choices for question in questions):
            group = [question for question in questions if question.choices == choices]
            replies = self.generate([q.text for q in group], CHOICE_TOKENS, choice_instruction(choices))
            for question, reply in zip(group, replies, strict=True):
                answers[question] = Answer(parse_choice(reply, choices), "parsed reply", reply=reply)
        return [answers[question] for question in questions]


class Regressor(ABC):
    """A model that reads the numbers of an episode, and not its prompt."""

    description: dict[str, Any]
    default_config: str
    """What it is asked when the user names no config."""

    @abstractmethod
    def predict(self, rows: Sequence[Mapping[str, Any]]) -> list[list[float]]:
        """For each dataset row, the answer to its query and then to each of its further queries."""

    def check_rows(self, rows: Sequence[Mapping[str, Any]]) -> None:  # noqa: B027
        """Refuse rows that it would misread. This comes before any is asked, or taken from saved answers."""


def first_line(continuation: str) -> str:
    """A model that continues text runs on into the next record. Its answer is the first line."""
    return continuation.strip().partition("\n")[0].strip()
