"""The interface that evaluation knows. A back end must generate text; all else has a default."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from routebench_dataset.episodes.batch import Rows
from routebench_dataset.errors import InputError
from routebench_dataset.models.record import ModelRecord
from routebench_dataset.replies import choice_instruction, parse_choice
from routebench_dataset.rules.questions import Question, under_rule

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
    """Documents that many questions share. They go before both prompts, and end with a separator."""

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
    """A transformers model has one."""
    prompts_per_save = 32
    """How many prompts are asked before their answers are saved, and so what an interruption may cost."""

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
        """The model does not change inside this block, so it may keep a context that it has encoded."""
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
    """The config to evaluate on when the user names none."""
    batch_size: int
    """How many episodes `predict` is given at once. Answers are saved between batches."""
    reads_prompts: bool
    """Whether it needs the rows' `prompt` too, which is otherwise not rendered."""

    @abstractmethod
    def predict(self, rows: Rows) -> list[list[float]]:
        """For each dataset row, the answer to its query and then to each of its extra queries."""

    def check_rows(self, rows: Rows) -> None:  # noqa: B027
        """Refuse rows that it would misread. This comes before any is asked, or taken from saved answers."""
