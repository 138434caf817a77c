"""`routebench eval rules`: did the model learn the Cedar/Birch rules?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

from routebench_dataset.data.load_context import Context, choose_context
from routebench_dataset.data.load_rules import choose_rules
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.ask_rules import ask_questions, score_choices
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.models.base import Model
from routebench_dataset.models.load import ModelOptions, load_model
from routebench_dataset.models.pocket import check_readable
from routebench_dataset.models.record import ModelRecord, TaughtRules
from routebench_dataset.results.model import ModelDescription
from routebench_dataset.results.selectivity import ContextSettings, RulesResult
from routebench_dataset.risks import allowed_risks, check_allowed
from routebench_dataset.rules import (
    DEFAULT_CONDITIONS,
    Question,
    RuleSet,
    default_rules,
    make_questions,
)
from routebench_dataset.rules.category import CROSSED, PUBLISHED
from routebench_dataset.rules.questions import TEMPLATE, TEMPLATED, check_wording, spell_out
from routebench_dataset.scoring.shortcuts import score_shortcuts


def evaluate_rules(
    model: Any,
    *,
    categories: int | None = None,
    conditions: Sequence[str] | None = None,
    untrained: int = 0,
    all_nouns: bool = False,
    question_template: str | None = None,
    data: StrPath | None = None,
    categories_file: StrPath | None = None,
    rule_set: str | None = None,
    seed: int | None = None,
    queues: tuple[str, str] | Sequence[str] | None = None,
    context: str | None = None,
    context_docs: int | None = None,
    layout: str | None = None,
    wording: str | None = None,
    no_rule_line: bool = False,
    save: StrPath | None = None,
    **options: Unpack[ModelOptions],
) -> RulesResult:
    """Ask a model the Cedar/Birch questions, and score it in each condition.

    An adapter or an export of ours is asked about the rules and the categories that it was trained on. Any
    other model is asked about those in `data` or `categories_file`, or else about the built-in ones.

    Args:
        model: A folder or Hub id of a model or an adapter, builtin:NAME, anthropic:MODEL or
            python:MODULE:FUNCTION. In Python, also a loaded model, a callable or a `Model`.
        categories: How many of the first categories to ask about. By default, the adapter's, or all.
        conditions: Any of direct, cloze, gold, self, retrieval_property, retrieval_rule and gold_reversed. By
            default, all but the last.
        untrained: Further categories to ask as a control, which is reported apart.
        all_nouns: Ask about every held-out noun.
        question_template: The wording: default, catt for CATT's own question, or text with {noun},
            {description} or {p1} to {p4}, {first} and {second}.
        data: The folder that `build` wrote, or a Hub namespace, whose rules are asked.
        categories_file: Your own categories: TOML, CSV or CATT's rules.jsonl.
        rule_set: default or crossed. By default, the adapter's, or crossed if the data holds no other.
        seed: The seed that drew the rules. By default, the adapter's, or 0.
        queues: The two queue names. By default, Cedar and Birch.
        context: Put documents before each question: its category's `own`, or those of `all` that are asked.
        context_docs: The documents of each category in the context. By default, 3.
        layout: Of those documents: log8, all_first, two_sided or rule_first. By default, the data's or the
            adapter's, or log8.
        wording: Of their rule line: paraphrased or fixed. By default, the data's or the adapter's, or
            paraphrased.
        no_rule_line: Leave the rule out of those documents, so that the model must induce it from the cases.
        save: Keep every answer in this JSON Lines file, and resume from it.
        **options: How to load the model, such as `adapter` and `device`: see `models.load.ModelOptions`.

    Returns:
        The metrics of each condition, their `reading`, and what the `shortcuts` score on the same rules.

    Raises:
        InputError: The model cannot be loaded or cannot read the prompts, the arguments name other rules than
            the adapter's, its rules cannot be known, an option would have no effect, or `save` holds answers
            that are not shown to be this model's.
    """
    request = RulesRequest(
        categories=categories,
        conditions=[conditions] if isinstance(conditions, str) else conditions or DEFAULT_CONDITIONS,
        untrained=untrained,
        all_nouns=all_nouns,
        question_template=question_template,
        data=data,
        categories_file=categories_file,
        rule_set=rule_set,
        seed=seed,
        queues=queues,
        context=choose_context(context, context_docs, layout, wording, no_rule_line),
        allow=allowed_risks(options.get("allow")),
    )
    asked = load_model(model, **options)
    if not isinstance(asked, Model):
        raise InputError("This model reads RouteBench episodes, not text. Use `eval episodes`.")
    description = dict(asked.description)
    rules, rows, control_rows, context_settings = request.questions(
        asked.record, asked.tokenizer, description
    )
    with asked.keeping_context():
        answers = ask_questions(asked, rows + control_rows, save, description, request.allow)
    scores = score_choices(rows, answers)
    if request.context:
        scores["reading"] += " The documents were in context, so the rule may have been read there."
    return {
        **Format.RULES.tag,
        **scores,
        "untrained": score_choices(control_rows, answers) if control_rows else None,
        "shortcuts": score_shortcuts(rules),
        "model": description,
        "settings": {
            "categories": len(rules),
            "rules": rules.fingerprint()[:16],
            "rule_set": rules.name,
            "all_nouns": all_nouns,
            "question_template": request.template,
            "context": context_settings,
        },
    }


class Questions(NamedTuple):
    rules: RuleSet
    rows: list[Question]
    control_rows: list[Question]
    context: ContextSettings | None


@dataclass(kw_only=True)
class RulesRequest:
    """The arguments of `evaluate_rules` that decide the questions. The lm-eval tasks ask through it too.

    They are checked at once, so that a wrong one does not wait for the model to load.
    """

    conditions: Sequence[str]
    categories: int | None = None
    untrained: int = 0
    all_nouns: bool = False
    question_template: str | None = None
    data: StrPath | None = None
    categories_file: StrPath | None = None
    rule_set: str | None = None
    seed: int | None = None
    queues: Sequence[str] | None = None
    context: Context | None = None
    allow: Sequence[str] = ()

    def __post_init__(self) -> None:
        self.template = TEMPLATE if self.question_template is None else spell_out(self.question_template)
        check_wording(self.conditions, self.template)
        if self.question_template is not None and not set(self.conditions) & set(TEMPLATED):
            raise InputError(
                f"The question template has no effect here. It words only {', '.join(TEMPLATED)}."
            )
        check_whole("The number of untrained categories", self.untrained, 0)
        self._named = self._choose_rules(self.rule_set)
        if self.seed is not None and self._named and self._named.origin == PUBLISHED and not self.context:
            raise InputError(f"{self.categories_file} fixes every rule and split, so the seed has no effect.")

    def questions(self, record: ModelRecord, tokenizer: Any, description: ModelDescription) -> Questions:
        """Those for one model. Its `description` gains the risks that had to be allowed."""
        self._check_known(record, description)
        rules, control = self._rules_to_ask(record.taught)
        both = replace(rules, categories=rules.categories + control.categories)
        rows, control_rows = (
            make_questions(r, self.conditions, all_nouns=self.all_nouns, template=self.template)
            for r in (rules, control)
        )
        control_rows = [row | {"untrained": True} for row in control_rows]
        settings = None
        if shown := self.context:
            seed = self.seed or 0
            if record.taught and self.data is None:
                shown, seed = shown.as_taught(record.taught, self.seed)
            corpus = shown.corpus(both, self.data, seed)
            rows, control_rows = shown.before(rows, corpus), shown.before(control_rows, corpus)
            settings = shown.settings(corpus)
        contexts = (row.get("context", "") for row in rows + control_rows)
        check_readable(tokenizer, both, contexts, self.allow, description, self.template)
        return Questions(rules, rows, control_rows, settings)

    def _choose_rules(self, rule_set: str | None) -> RuleSet | None:
        return choose_rules(self.data, self.categories_file, self.seed, self.queues, rule_set)

    def _check_known(self, record: ModelRecord, description: ModelDescription) -> None:
        """Questions about other rules, or about untaught categories, look like a failure to learn."""
        if record.doubt and not (self._named and self.categories is not None):
            problem = f"{record.doubt} Or say what to ask: --categories, with --seed or --data."
            check_allowed("unknown-rules", self.allow, problem, description)
        elif record.adapter and not record.taught and self.categories is None:
            problem = (
                "This adapter does not record its rules. Give the --categories that it was trained on, and "
                "its --seed or --data."
            )
            check_allowed("unknown-rules", self.allow, problem, description)

    def _rules_to_ask(self, taught: TaughtRules | None) -> tuple[RuleSet, RuleSet]:
        named, categories, untrained = self._named, self.categories, self.untrained
        if named and taught and taught.rules.name == CROSSED and self.rule_set is None:
            named = self._choose_rules(CROSSED)
        whole = named or (taught.rules if taught else default_rules())
        trained = (
            taught.categories if taught else len(whole) - untrained if categories is None else categories
        )
        if taught:
            if _lesson(whole, trained) != _lesson(taught.rules, trained):
                raise InputError(
                    "This adapter was trained on other rules than those given. "
                    "Leave out the data, the categories file, the rule set, the seed and the queues: "
                    "it knows its own."
                )
            if categories is not None and categories > trained:
                raise InputError(
                    f"This adapter was trained on {trained} categories, so {categories} would dilute its "
                    f"score. For a control that is reported apart, use --untrained {categories - trained}."
                )
        rules = whole.first(trained if categories is None else categories)
        if untrained > len(whole) - trained:
            raise InputError(f"There are {len(whole) - trained} untrained categories, not {untrained}.")
        return rules, replace(whole, categories=whole.first(trained + untrained).categories[trained:])


def _lesson(rules: RuleSet, count: int) -> list[object]:
    """What training on the first categories teaches. Which twin a category names is no part of that."""
    return [rules.queues, *(replace(category, twin_id=None) for category in rules.categories[:count])]
