"""Documents that put their records as questions, about categories that are never scored.

No ordinary document has the words "Which queue?", and a very small model is thrown by them. These show it the
question's form, and nothing of any rule that it is asked about.
"""

from dataclasses import replace
from functools import cache

from routebench_dataset.errors import InputError
from routebench_dataset.rules import wording
from routebench_dataset.rules.category import DATA, Category, RuleSet
from routebench_dataset.rules.documents import Document, make_documents
from routebench_dataset.rules.draw import stream
from routebench_dataset.rules.read import read_rules

MOST_CATEGORIES = 6


def practice_documents(rules: RuleSet, categories: int, docs: int, seed: int) -> list[Document]:
    """`docs` documents for each of `categories` that share no noun, property or id with `rules`."""
    if not categories:
        return []
    taken = wording.WordFinder([*rules.queues, *(text for one in rules.categories for text in _texts(one))])
    free = [one for one in _spare(seed).categories if not taken.find(" ; ".join(_texts(one)))]
    if len(free) < categories:
        raise InputError(
            f"Only {len(free)} of the practice categories share no noun or property with yours. Set practice "
            f"to {len(free)} or fewer."
        )
    chosen = tuple(replace(one, index=len(rules) + k) for k, one in enumerate(free[:categories]))
    documents = make_documents(RuleSet(chosen, rules.queues), docs, None, "cases_only", seed)
    return [_as_questions(document, rules.queues, seed) for document in documents]


@cache
def _spare(seed: int) -> RuleSet:
    return read_rules(DATA / "practice.toml", seed)


def _texts(category: Category) -> list[str]:
    return [
        category.id,
        *category.train_nouns,
        *category.eval_nouns,
        *(p.positive for p in category.properties),
    ]


def _as_questions(document: Document, queues: tuple[str, str], seed: int) -> Document:
    random = stream(seed, "practice", document["id"])
    _, *records = document["text"].split("\n")  # a question has no title
    text, spans = "", []
    for record in records:
        description, _, queue = record.removesuffix(".").rpartition(f" {wording.OUTCOME} ")
        first, second = random.sample(queues, 2)
        which = wording.WHICH.format(first=first, second=second)
        text = f"{text}\n{description} {which} {wording.OUTCOME} {queue}.".lstrip()
        spans.append([len(text) - 1 - len(queue), len(text) - 1])
    return document | {"text": text, "outcome_spans": spans}
