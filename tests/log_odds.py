"""A question's log-odds with its gradient, from the scores that evaluation compares."""

import torch

from routebench_dataset.models.base import ForcedChoice


def log_odds(model, question, recollection=None):
    """Of the right answer against the other choices. `model` is a `LocalModel`."""
    asked = ForcedChoice.of(question, recollection)

    def scores_after(prompt):
        return model.log_probabilities(model.prompter.pairs([(prompt, choice) for choice in asked.choices]))

    scores = scores_after(asked.text)
    if asked.neutral_prompt is not None:
        scores = scores - scores_after(asked.context + asked.neutral_prompt)
    right = asked.choices.index(question["answer"])
    return scores[right] - torch.cat([scores[:right], scores[right + 1 :]]).logsumexp(0)
