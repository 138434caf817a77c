"""How strongly a model prefers a question's right answer, as a number that can be differentiated."""

import torch

from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ForcedChoice
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.rules import Question


def log_odds(model: LocalModel, question: Question, recollection: str | None = None) -> torch.Tensor:
    """The log-odds of a question's answer against its other choices.

    Each choice has the score that `evaluate_rules` compares: the log-probability of all its tokens, without
    dropout, less that after the neutral prompt if there is one. With two choices, the log-odds are the
    difference of their scores, and are positive when the model answers rightly.

    Args:
        model: A transformers model, as `load_model` gives it. Gradients reach each weight that requires them.
        question: A row of `make_questions`.
        recollection: For a `self` question, the rule as the model recalled it.

    Returns:
        A scalar.

    Raises:
        InputError: A `self` question has no recollection, or the prompt does not fit the model's context.
    """
    if question["recall_prompt"] and recollection is None:
        raise InputError(f"{question['id']} is asked under the model's own recollection. Give that too.")
    asked = ForcedChoice.of(question, recollection)
    scores = _scores(model, asked.text, asked.choices)
    if asked.neutral_prompt is not None:
        scores = scores - _scores(model, asked.context + asked.neutral_prompt, asked.choices)
    right = asked.choices.index(question["answer"])
    return scores[right] - torch.cat([scores[:right], scores[right + 1 :]]).logsumexp(0)


def _scores(model: LocalModel, prompt: str, choices: tuple[str, ...]) -> torch.Tensor:
    return model.log_probabilities(model.prompter.pairs([(prompt, choice) for choice in choices]))
