"""The documents that `--context` puts before the questions: from a release, or made on the spot."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from routebench_dataset.data.load_rules import Corpus, load_corpus
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.models.record import TaughtRules
from routebench_dataset.results.selectivity import ContextSettings
from routebench_dataset.rules import LAYOUTS, WORDINGS, Question, RuleSet, frame_bank, make_documents
from routebench_dataset.rules.context import SCOPES, in_context
from routebench_dataset.rules.documents import DEFAULT_LAYOUT, DEFAULT_WORDING, MAX_DOCS

DEFAULT_DOCS = 3


@dataclass(frozen=True)
class Context:
    """A layout or wording of None means that of the release, or else the default."""

    scope: str
    docs: int
    layout: str | None
    wording: str | None
    rule_line: bool

    def corpus(self, rules: RuleSet, data: StrPath | None, seed: int) -> Corpus:
        """The documents of a corpus of these rules and this seed. With `data`, the rules must be its own."""
        if data is not None:
            count = rules.categories[-1].index + 1
            return load_corpus(
                data,
                categories=count,
                docs=self.docs,
                layout=self.layout,
                wording=self.wording,
                rule_set=rules.name,
            )
        layout, wording = self.layout or DEFAULT_LAYOUT, self.wording or DEFAULT_WORDING
        bank = frame_bank(rules, seed) if wording == "paraphrased" and self.rule_line else None
        return Corpus(rules, make_documents(rules, self.docs, bank, layout, seed), layout, wording, seed)

    def as_taught(self, taught: TaughtRules, seed: int | None) -> tuple["Context", int]:
        """It and the seed, with what the user has left open taken from the model's training documents."""
        if (known := taught.documents) is None:
            needed = {
                "seed": seed,
                "layout": self.layout,
                "wording": self.wording or not self.rule_line or None,
            }
            if missing := [f"--{name}" for name, value in needed.items() if value is None]:
                raise InputError(
                    "This model does not record how its documents were made. "
                    f"Give its {' and '.join(missing)}, or its --data."
                )
            return self, seed or 0
        filled = replace(self, layout=self.layout or known.layout, wording=self.wording or known.wording)
        return filled, known.seed if seed is None else seed

    def before(self, questions: Sequence[Question], corpus: Corpus) -> list[Question]:
        return in_context(questions, corpus.rows, self.scope, self.rule_line)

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
    check_whole("The number of documents in context", docs, 1, MAX_DOCS)
    check_choice("layout", layout or DEFAULT_LAYOUT, LAYOUTS)
    check_choice("wording", wording or DEFAULT_WORDING, WORDINGS)
    if wording is not None and no_rule_line:
        raise InputError("The wording is that of the rule line, so it has no effect without one.")
    return Context(context, docs, layout, wording, not no_rule_line)
