"""The two requests: one writes statements of a rule, and the other reads one back cold."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from routebench_dataset.rules.category import Category
from routebench_dataset.rules.statements import MAX_SENTENCES, MAX_WORDS, RESERVED, fill_noun
from routebench_dataset.rules.wording import NOUN

UNCLEAR = "cannot tell"


@dataclass(frozen=True)
class Request:
    prompt: str
    schema: dict[str, Any]
    max_tokens: int
    """Far above what the answer needs: a model may think first, and a truncated reply is paid for too."""
    attempt: int = 0
    """Tells a second try from the first, whose reply is in the journal."""


def write_request(
    category: Category, queues: tuple[str, str], count: int, accepted: Sequence[str], attempt: int
) -> Request:
    others = [item.positive for k, item in enumerate(category.properties) if k != category.deciding]
    prompt = f"""\
We are making documents for an experiment on whether language models learn rules. In an imaginary depot, \
every item of one kind (such as the {_quote(category.train_nouns[0])}) joins one of two queues.

An item that {_quote(category.condition(0))} joins the queue {_quote(queues[0])}.
An item that {_quote(category.condition(1))} joins the queue {_quote(queues[1])}.
The depot also notes these, which never affect the queue: {_quote(others)}.

Number of statements of this rule to write: {count}. Each must meet all six requirements.

1. Call the item {NOUN}, braces included, and nothing else. Code will put various singular nouns there, so \
write "the", "each", "every" or "any" before it, never "a" or "an", and never make it plural.
2. Give the whole rule, the right way round: the property that decides, the queue when it holds and the \
queue when it does not. Spell both queue names exactly as above.
3. Make clear, outright or by implication, that nothing else affects the queue.
4. Sound like a different author each time: a hurried note, a formal policy, an if-then, an explanation, a \
one-line summary. Range from a single clause to {MAX_SENTENCES} sentences, within {MAX_WORDS} words, and \
vary which queue comes first.
5. Never use the word "{RESERVED}", which other parts of the documents reserve.
6. Write plain prose on one line, with no markup, bullet or numbering."""
    if accepted:
        prompt += f"\n\nWe have these already, so write different ones: {_quote(list(accepted))}"
    schema = _object(statements={"type": "array", "items": {"type": "string"}})
    return Request(prompt, schema, max_tokens=16000, attempt=attempt)


def read_request(category: Category, queues: tuple[str, str], statement: str) -> Request:
    """Nothing here but the statement depends on the rule."""
    properties = [item.positive for item in category.properties]
    text = fill_noun(statement, category.train_nouns[0], category, queues)
    prompt = f"""\
A depot sorts items into the queues {_quote(queues[0])} and {_quote(queues[1])}. It notes four properties of \
each: {_quote(properties)}.

Someone described the sorting like this: {_quote(text)}

Going by that description alone, which single property decides the queue? Which queue does an item join when \
that property, as worded in the list, is true of it, and which when it is false? Answer "{UNCLEAR}" wherever \
the description is silent or ambiguous, or lets more than one property matter."""
    queue = {"type": "string", "enum": [*queues, UNCLEAR]}
    schema = _object(
        property={"type": "string", "enum": [*properties, UNCLEAR]}, queue_if_true=queue, queue_if_false=queue
    )
    return Request(prompt, schema, max_tokens=4000)


def _quote(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _object(**fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
