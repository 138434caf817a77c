"""Multiple-choice questions about held-out nouns, and the subset of them that attribution uses as queries."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from string import Formatter
from typing import NotRequired, TypedDict

import pyarrow as pa

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.rules import wording
from routebench_dataset.rules.category import ASSIGNMENTS, PROPERTIES, Category, RuleSet, holds
from routebench_dataset.rules.configs import DOC_COUNTS
from routebench_dataset.rules.documents import document_id

DEFAULT_CONDITIONS = ("direct", "cloze", "gold", "self", "retrieval_property", "retrieval_rule")
CONDITIONS = (*DEFAULT_CONDITIONS, "gold_reversed")
RETRIEVAL = ("retrieval_property", "retrieval_rule")
TEMPLATED = ("direct", "gold", "self", "gold_reversed")
"""The conditions whose prompt comes from the question template."""
ORDERS = {"ab": (0, 1), "ba": (1, 0)}

TEMPLATE = wording.QUESTION
NAMED_TEMPLATES = {"default": TEMPLATE, "catt": wording.CATT_QUESTION}
TEMPLATE_FIELDS = ("noun", "description", "p1", "p2", "p3", "p4", "first", "second")
NEEDS = "needs {noun}, and {description} or {p1} to {p4}."

QUESTION_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "category_id": pa.string(),
        "category_index": pa.int32(),
        "condition": pa.string(),
        "noun": pa.string(),
        "assignment": pa.int32(),
        "held_out": pa.bool_(),
        "deciding": pa.int32(),
        "order": pa.string(),
        "prompt": pa.string(),
        "choices": pa.list_(pa.string()),
        "answer": pa.string(),
        "recall_prompt": pa.string(),
        "neutral_prompt": pa.string(),
        "twin_id": pa.string(),
    }
)
QUERY_SCHEMA = QUESTION_SCHEMA.append(pa.field("document_ids", pa.list_(pa.string())))


class Question(TypedDict):
    """A row of `QUESTION_SCHEMA`. The keys that are not required are never stored."""

    id: str
    category_id: str
    category_index: int
    condition: str
    noun: str
    assignment: int | None
    """Which properties the noun has, as bits. None in a retrieval question."""
    held_out: bool
    deciding: int
    order: str
    """`ab` names the first queue first, and `ba` the second."""
    prompt: str
    choices: list[str]
    answer: str
    recall_prompt: str | None
    """In `self`, what asks the model for the rule. Its reply goes above `prompt`."""
    neutral_prompt: str | None
    """In retrieval, each choice's score after this prompt is subtracted from its score."""
    twin_id: str | None
    context: NotRequired[str]
    """Documents that go before each of the three prompts. They end with a separator."""
    untrained: NotRequired[bool]
    """Marks a question of the control, which is scored apart."""


class StoredQuery(Question):
    """A row of `QUERY_SCHEMA`."""

    document_ids: list[str]
    """Its category's documents in the grid's largest cell. A cell with N a category has the first N."""


def make_questions(
    rules: RuleSet,
    conditions: Sequence[str] = DEFAULT_CONDITIONS,
    *,
    all_nouns: bool = False,
    template: str = TEMPLATE,
) -> list[Question]:
    """Write the questions that test some rules.

    Args:
        rules: The categories to ask about.
        conditions: Any of `CONDITIONS`.
        all_nouns: Ask about every held-out noun, and not only the first.
        template: The wording of the which-queue question: `default`, `catt`, or text with the fields of
            `TEMPLATE_FIELDS`.

    Returns:
        The questions, category by category.

    Raises:
        InputError: A condition is unknown, or the template is malformed or lacks a field.
    """
    template = spell_out(template)
    check_wording(conditions, template)
    questions: list[Question] = []
    for category in rules.categories:
        for condition in dict.fromkeys(conditions):
            for noun in category.eval_nouns if all_nouns else category.eval_nouns[:1]:
                if condition in RETRIEVAL:
                    questions += _retrieval(category, rules.queues, condition, noun)
                else:
                    questions += _which_queue(category, rules.queues, condition, noun, template)
    return questions


def make_queries(rules: RuleSet) -> list[Question]:
    """Choose four `direct` questions a category: each queue is the answer once in each order.

    They ask about the first held-out noun and four held-out assignments, and depend on no other category.

    Args:
        rules: The categories to ask about.

    Returns:
        Rows of `make_questions`, with their ids, category by category.
    """
    cases = {one.id: _query_cases(one.eval_assignments, one.deciding) for one in rules.categories}
    return [
        question
        for question in make_questions(rules, ["direct"])
        if question["assignment"] in cases[question["category_id"]][question["order"]]
    ]


def stored_queries(rules: RuleSet) -> list[StoredQuery]:
    """The rows of the `queries` config."""
    return [
        {**query, "document_ids": [document_id(query["category_id"], k) for k in range(max(DOC_COUNTS))]}
        for query in make_queries(rules)
    ]


@cache
def _query_cases(held_out: tuple[int, ...], deciding: int) -> dict[str, tuple[int, int]]:
    """For each order, two assignments that differ in the deciding property and in the most others."""
    pairs = [pair for pair in combinations(sorted(held_out), 2) if holds(pair[0] ^ pair[1], deciding)]
    first, second = max(
        ((one, other) for one, other in combinations(pairs, 2) if not {*one} & {*other}),
        key=lambda both: sum(all(holds(a ^ b, k) for a, b in both) for k in range(PROPERTIES)),
    )
    return {"ab": first, "ba": second}


def spell_out(template: str) -> str:
    """The template that a name stands for. Text with a field in it is a template already."""
    if "{" in template:
        return template
    if template.lower() not in NAMED_TEMPLATES:
        names = " or ".join(NAMED_TEMPLATES)
        raise InputError(f"No question template is called {template!r}. Give {names}. A custom one {NEEDS}")
    return NAMED_TEMPLATES[template.lower()]


def check_wording(conditions: Sequence[str], template: str) -> None:
    for condition in conditions:
        check_choice("condition", condition, CONDITIONS)
    try:
        slots = [(name, spec) for _, name, spec, _ in Formatter().parse(template) if name is not None]
    except ValueError as error:
        raise InputError(f"The question template is malformed: {error}. Double a brace to keep it.") from None
    for name, spec in slots:
        check_choice("field in the question template:", f"{name}:{spec}" if spec else name, TEMPLATE_FIELDS)
    names = {name for name, _ in slots}
    if "noun" not in names or not ("description" in names or names >= {"p1", "p2", "p3", "p4"}):
        raise InputError(f"The question template {NEEDS}")


def assignment_of(question: Question) -> int:
    """The assignment that a which-queue question describes."""
    if question["assignment"] is None:
        raise InputError(f"{question['id']!r} has no assignment. Only a retrieval question may lack one.")
    return question["assignment"]


def under_rule(rule: str, question: str) -> str:
    """How `gold` shows the true rule, and `self` the rule that the model recalled."""
    return f"{wording.RULE_HEADER} {rule}\n{question}"


def _which_queue(
    category: Category, queues: tuple[str, str], condition: str, noun: str, template: str
) -> Iterator[Question]:
    if condition in ("gold", "gold_reversed"):
        category = replace(category, cedar_cases=())  # the prompt states a rule, even in the table set
    if condition == "gold_reversed":
        category = category.reversed()  # the right answer is the one that the prompt's rule gives
    recall = wording.recall_prompt(noun)
    for assignment in ASSIGNMENTS:
        phrases = category.phrases(assignment)
        for order in ["ab"] if condition == "cloze" else ORDERS:  # a cloze names no queue
            choices = [queues[k] for k in ORDERS[order]]
            if condition == "cloze":
                prompt = f"{wording.title(noun)}\n{wording.open_record(noun, phrases)}"
            else:
                prompt = _fill(template, noun, phrases, choices)
            if condition in ("gold", "gold_reversed"):
                prompt = under_rule(wording.fixed_rule(category, queues, noun), prompt)
            answer = queues[category.queue(assignment)]
            question = _question(category, condition, noun, assignment, order, prompt, choices, answer)
            yield question | {"recall_prompt": recall if condition == "self" else None}


def _retrieval(category: Category, queues: tuple[str, str], condition: str, noun: str) -> Iterator[Question]:
    for order, named in ORDERS.items():
        first, second = (queues[k] for k in named)
        if condition == "retrieval_property":
            prompt = wording.property_prompt(noun, first, second)
            choices = [item.positive for item in category.properties]
            answer = choices[category.deciding]
        else:
            prompt = wording.condition_prompt(noun, first, second)
            choices = [item.phrase(present) for item in category.properties for present in (True, False)]
            answer = category.condition(named[0])
        question = _question(category, condition, noun, None, order, prompt, choices, answer)
        # Choices differ in length and likelihood, so they are calibrated on a prompt that asks about no rule.
        yield question | {"neutral_prompt": wording.neutral_prompt(noun)}


def _question(
    category: Category,
    condition: str,
    noun: str,
    assignment: int | None,
    order: str,
    prompt: str,
    choices: list[str],
    answer: str,
) -> Question:
    case = "" if assignment is None else f"{assignment:02d}"
    return Question(
        id=f"{category.id}/{condition}/{noun}/{case}{order}",
        category_id=category.id,
        category_index=category.index,
        condition=condition,
        noun=noun,
        assignment=assignment,
        held_out=assignment is None or assignment in category.eval_assignments,
        deciding=category.deciding,
        order=order,
        prompt=prompt,
        choices=choices,
        answer=answer,
        recall_prompt=None,
        neutral_prompt=None,
        twin_id=category.twin_id,
    )


def _fill(template: str, noun: str, phrases: Sequence[str], choices: Sequence[str]) -> str:
    values = (noun, wording.join_phrases(phrases), *phrases, *choices)
    # A trailing space would become a separate token, and the answer brings one.
    return template.format_map(dict(zip(TEMPLATE_FIELDS, values, strict=True))).rstrip(" ")
