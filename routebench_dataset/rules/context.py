"""In-context evaluation: putting a corpus's documents in the prompt, before each question."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from routebench_dataset.errors import InputError, check_choice, check_integer
from routebench_dataset.files import StrPath
from routebench_dataset.results.selectivity import ContextSettings
from routebench_dataset.rules.category import RuleSet
from routebench_dataset.rules.documents import MAX_DOCS, DocumentSettings, check_style
from routebench_dataset.rules.load import Corpus, load_corpus, make_corpus
from routebench_dataset.rules.questions import Question
from routebench_dataset.rules.wording import RULE_HEADER

SCOPES = ("own", "all")
DEFAULT_DOCS = 3
SEPARATOR = "\n\n"


@dataclass(frozen=True)
class Context:
    """Which documents go in the prompt."""

    scope: str
    """`own` is the documents of the question's category, and `all` those of every category asked about."""
    docs: int
    layout: str | None
    """None means the dataset's layout, or else the default. The same goes for `wording`."""
    wording: str | None
    rule_line: bool
    """False removes each document's statement of the rule."""

    def as_trained(self, documents: DocumentSettings | None, seed: int | None) -> tuple[Self, int]:
        """The context and the seed, with what the user left open taken from a model's training documents."""
        if documents is not None:
            layout, wording = self.layout or documents.layout, self.wording or documents.wording
            return replace(self, layout=layout, wording=wording), documents.seed if seed is None else seed
        needed = {"seed": seed, "layout": self.layout} | ({"wording": self.wording} if self.rule_line else {})
        if missing := [f"--{name}" for name, value in needed.items() if value is None]:
            raise InputError(
                "This model does not record how its documents were made. "
                f"Give its {' and '.join(missing)}, or its --data."
            )
        return self, seed or 0

    def corpus(self, rules: RuleSet, data: StrPath | None, seed: int) -> Corpus:
        """The documents for `rules`. If `data` is given, the rules must have come from it."""
        if data is None:
            return make_corpus(rules, self.docs, seed, self.layout, self.wording, use_bank=self.rule_line)
        return load_corpus(
            data,
            categories=rules.categories[-1].index + 1,
            docs=self.docs,
            layout=self.layout,
            wording=self.wording,
            rule_set=rules.name,
        )

    def before(self, questions: Sequence[Question], corpus: Corpus) -> list[Question]:
        """The questions, each with its documents under `context`."""
        asked = {question["category_id"] for question in questions}
        group = {name: name if self.scope == "own" else None for name in asked}
        contexts: dict[str | None, str] = defaultdict(str)
        for document in corpus.rows:
            if document["category_id"] in asked:
                lines = document["text"].split("\n")
                kept = [line for line in lines if self.rule_line or not line.startswith(RULE_HEADER)]
                contexts[group[document["category_id"]]] += "\n".join(kept) + SEPARATOR
        return [question | {"context": contexts[group[question["category_id"]]]} for question in questions]

    def settings(self, corpus: Corpus) -> ContextSettings:
        return {
            "scope": self.scope,
            "docs": self.docs,
            "layout": corpus.layout,
            "wording": corpus.wording,
            "rule_line": self.rule_line,
        }


def choose_context(
    context: str | None = None,
    context_docs: int | None = None,
    layout: str | None = None,
    wording: str | None = None,
    no_rule_line: bool = False,
) -> Context | None:
    """The context that these arguments of `evaluate_rules` name, or None if they name none."""
    if context is None:
        details = {"context_docs": context_docs, "layout": layout, "wording": wording}
        for name, value in (details | {"no_rule_line": no_rule_line or None}).items():
            if value is not None:
                raise InputError(f"{name} has no effect without documents. Add --context own, or all.")
        return None
    check_choice("context", context, SCOPES)
    docs = DEFAULT_DOCS if context_docs is None else context_docs
    check_integer("The number of documents in context", docs, 1, MAX_DOCS)
    check_style(layout, wording)
    if wording is not None and no_rule_line:
        raise InputError("The wording is that of the rule line, so it has no effect without one.")
    return Context(context, docs, layout, wording, not no_rule_line)
