"""`routebench eval rules`: did the model learn the Cedar/Birch rules?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

from routebench_dataset.data.load_rules import choose_rules
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.ask_rules import ask_questions, score_answers
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.models.base import Model
from routebench_dataset.models.load import ModelOptions, load_model
from routebench_dataset.progress import say
from routebench_dataset.rules import (
    DEFAULT_CONDITIONS,
    RuleSet,
    default_rules,
    make_questions,
)
from routebench_dataset.rules.questions import TEMPLATE, check_wording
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
    seed: int | None = None,
    queues: Sequence[str] | None = None,
    save: StrPath | None = None,
    **options: Unpack[ModelOptions],
) -> dict[str, Any]:
    """Ask a model about the first `categories`, and score it in each condition.

    An adapter of ours is asked about the rules and categories that it was trained on. Any other model is
    asked about those in `data` or `categories_file`, or the built-in ones as `seed` draws them. `untrained`
    further categories are a control, reported apart. `save` keeps every answer, and resumes from those it
    holds.
    """
    conditions = [conditions] if isinstance(conditions, str) else conditions or DEFAULT_CONDITIONS
    template = TEMPLATE if question_template is None else question_template
    check_wording(conditions, template)
    named = choose_rules(data, categories_file, seed, queues)
    asked = load_model(model, **options)
    if not isinstance(asked, Model):
        raise InputError("This model reads RouteBench episodes, not text. Use `eval episodes`.")
    rules, control = _rules_to_ask(asked, named, categories, untrained)

    for warning in asked.rule_warnings(rules):
        say(f"Warning: {warning}")
    rows, control_rows = (
        make_questions(r, conditions, all_nouns=all_nouns, template=template) for r in (rules, control)
    )
    answers = ask_questions(asked, rows + control_rows, save)
    return score_answers(rows, answers) | {
        "kind": "rules",
        "format_version": Format.RULES.version,
        "untrained": score_answers(control_rows, answers) if control_rows else None,
        "shortcuts": score_shortcuts(rules),
        "model": asked.description,
        "settings": {
            "categories": len(rules),
            "rules": rules.fingerprint()[:16],
            "all_nouns": all_nouns,
            "question_template": template,
        },
    }


def _rules_to_ask(
    model: Model, named: RuleSet | None, categories: int | None, untrained: int
) -> tuple[RuleSet, RuleSet]:
    taught = model.taught
    whole = named or (taught.rules if taught else default_rules())
    trained = taught.categories if taught else len(whole) - untrained if categories is None else categories
    if taught:
        if _lesson(whole, trained) != _lesson(taught.rules, trained):
            raise InputError(
                "This adapter was trained on other rules than those given. "
                "Leave out the data, the categories file, the seed and the queues: it knows its own."
            )
        if categories is not None and categories > trained:
            raise InputError(
                f"This adapter was trained on {trained} categories, so {categories} would dilute its "
                f"score. For a control that is reported apart, use --untrained {categories - trained}."
            )
    elif model.description.get("adapter") and categories is None:
        say(f"This adapter does not record its rules. Asking about {trained} categories: see --categories.")
    rules = whole.first(trained if categories is None else categories)
    if not 0 <= untrained <= len(whole) - trained:
        raise InputError(f"There are {len(whole) - trained} untrained categories, not {untrained}.")
    return rules, replace(whole, categories=whole.categories[trained : trained + untrained])


def _lesson(rules: RuleSet, count: int) -> list[object]:
    """What training on the first categories teaches. Which twin a category names is no part of that."""
    return [rules.queues, *(replace(category, twin_id=None) for category in rules.categories[:count])]
