"""The pocket model's tokenizer, and what is known of each token before any training.

A noun is one token, and so is a whole phrase such as "has no lid". That halves a document's length, and
spares so small a model the task of reading a negation. Any other text falls back to its bytes.
"""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import groupby
from random import Random
from typing import Any, Self

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from routebench_dataset.rules import QUEUES, Category, Property, default_rules, wording
from routebench_dataset.rules.bank import frame_statements
from routebench_dataset.rules.category import PROPERTIES
from routebench_dataset.training.pocket.text import MIXTURE, Writer

END = "<end>"
CONTEXT = 2048
ANSWER_CUE = f" {wording.OUTCOME}"
STATEMENT_CUE = ", it goes to"
SET_PHRASES = (
    ANSWER_CUE,
    STATEMENT_CUE,
    wording.RULE_HEADER,
    "Depot log for the",
    " Which queue,",
    " Nothing else matters",
    "State the rule that decides the queue for the",
    " depends only on whether it",
    " exactly when it",
    ".\n",
)


def make_tokenizer() -> Any:
    families = default_rules().categories
    nouns = [f" {noun}" for family in families for noun in family.train_nouns + family.eval_nouns]
    phrases = [f" {phrase}" for item in property_slots() for phrase in (item.positive, item.negative)]
    pattern = rf"{_any_of(phrases)}\b|{_any_of(SET_PHRASES)}| ?\w+| ?[^\w\s]|\s"
    splitter = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    writer = Writer(Random(0))
    texts = [write(writer).text for write in MIXTURE for _ in range(50)]
    texts += [
        f" {text}".replace(f" {wording.NOUN}", nouns[0]) for text in frame_statements(families[0], QUEUES)
    ]
    pieces = {piece for text in texts + nouns + phrases for piece, _ in splitter.pre_tokenize_str(text)}
    tokens = [END, *sorted(pieces | set(pre_tokenizers.ByteLevel.alphabet()))]
    # With no merges, a piece is either a token or spelt out in bytes.
    tokenizer = Tokenizer(models.BPE({token: k for k, token in enumerate(tokens)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=END, pad_token=END, model_max_length=CONTEXT
    )


def property_slots() -> dict[Property, int]:
    """One of four slots for each property, such that no category has two properties in one slot."""
    groups = list(dict.fromkeys(family.properties for family in default_rules().categories))
    uses = Counter(item for group in groups for item in group)
    slots: dict[Property, int] = {}
    random = Random(0)
    for item, _ in uses.most_common():  # a shared property has the fewest choices, so it goes first
        taken = {slots.get(other) for group in groups if item in group for other in group}
        slots[item] = random.choice([slot for slot in range(PROPERTIES) if slot not in taken])
    return slots


@dataclass(frozen=True)
class Lexicon:
    """Tables with a row for each token."""

    family: Tensor
    """For a noun, a 1 at its family."""
    owners: Tensor
    """For a phrase, a 1 at each family that has its property."""
    property: Tensor
    """For a phrase, a 1 at its property, which it shares with its negation."""
    code: Tensor
    """For a phrase, 1 at its property's slot, or −1 if it is the negation."""
    queues: Tensor
    """The ids of the queue names."""
    tokenizer: Any

    @classmethod
    def of(cls, tokenizer: Any) -> Self:
        families, slots = default_rules().categories, property_slots()
        family, owners = torch.zeros(2, len(tokenizer), len(families))
        property, code = torch.zeros(len(tokenizer), len(slots)), torch.zeros(len(tokenizer), PROPERTIES)
        for category in families:
            for noun in category.train_nouns + category.eval_nouns:
                family[token_id(tokenizer, f" {noun}"), category.index] = 1
        for number, (item, slot) in enumerate(slots.items()):
            for sign, phrase in ((1, item.positive), (-1, item.negative)):
                token = token_id(tokenizer, f" {phrase}")
                property[token, number], code[token, slot] = 1, sign
                owners[token, [category.index for category in families if item in category.properties]] = 1
        queues = torch.tensor([token_id(tokenizer, f" {queue}") for queue in QUEUES])
        return cls(family, owners, property, code, queues, tokenizer)

    def rule_code(self, rule: Category | None) -> Tensor:
        """The code of the phrase that leads to the first queue, or zeros for no rule."""
        return self.code[token_id(self.tokenizer, f" {rule.condition(0)}" if rule else END)]


def token_id(tokenizer: Any, text: str) -> int:
    (token,) = tokenizer.backend_tokenizer.encode(text).ids
    return int(token)


def _any_of(texts: Collection[str]) -> str:
    """A pattern that branches a letter at a time. A flat list is tried in full at every word."""
    if len(texts) == 1:
        return re.escape(*texts)
    # In reverse order, so that the longer text is tried first.
    branches = groupby(sorted(texts, reverse=True), lambda text: text[:1])
    return f"(?:{'|'.join(re.escape(first) + _any_of([t[1:] for t in rest]) for first, rest in branches)})"
