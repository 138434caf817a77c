"""Paraphrase banks: many ways of stating each category's rule. The default one fills in frames."""

import tomllib
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from routebench_dataset.rules.category import RuleSet
from routebench_dataset.rules.draw import stream
from routebench_dataset.rules.wording import NOUN

STATEMENTS = 30


@dataclass(frozen=True)
class Paraphrase:
    id: str
    text: str
    """With `{noun}` wherever the item is named."""


Bank = dict[str, list[Paraphrase]]
"""Statements by category id."""


@cache
def frames() -> list[str]:
    text = (files("routebench_dataset.rules") / "data" / "frames.toml").read_text(encoding="utf-8")
    return list(tomllib.loads(text)["frames"])


def frame_bank(rules: RuleSet, seed: int = 0) -> Bank:
    bank: Bank = {}
    for category in rules.categories:
        random = stream(seed, "frames", category.id)
        bank[category.id] = []
        for number, frame in enumerate(random.sample(frames(), STATEMENTS)):
            # Either queue may lead, so that a position in the sentence says nothing about the rule.
            lead = random.randrange(2)
            text = frame.format(
                noun=NOUN,
                when=category.condition(lead),
                queue=rules.queues[lead],
                unless=category.condition(1 - lead),
                other_queue=rules.queues[1 - lead],
            )
            bank[category.id].append(Paraphrase(f"{category.id}-p{number:02d}", text))
    return bank
