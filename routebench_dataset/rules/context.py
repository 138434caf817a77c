"""Documents before the question, for a model that cannot be trained on them."""

from collections import defaultdict
from collections.abc import Sequence

from routebench_dataset.rules.documents import Document
from routebench_dataset.rules.questions import Question
from routebench_dataset.rules.wording import RULE_HEADER

SCOPES = ("own", "all")
SEPARATOR = "\n\n"


def in_context(
    questions: Sequence[Question], documents: Sequence[Document], scope: str, rule_line: bool = True
) -> list[Question]:
    """Give each question the documents of its `own` category, or of `all` that these questions ask about."""
    asked = {question["category_id"] for question in questions}
    contexts: dict[str | None, str] = defaultdict(str)
    for document in documents:
        if document["category_id"] in asked:
            text = document["text"] if rule_line else _without_rule(document["text"])
            contexts[document["category_id"] if scope == "own" else None] += text + SEPARATOR
    return [
        question | {"context": contexts[question["category_id"] if scope == "own" else None]}
        for question in questions
    ]


def _without_rule(text: str) -> str:
    return "\n".join(line for line in text.split("\n") if not line.startswith(RULE_HEADER))
