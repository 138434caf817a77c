"""The questions that each category is asked, with any answers beside them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, takewhile
from typing import NotRequired, TypedDict

from routebench_dataset.report.browser.answers import ModelAnswers, SaidData
from routebench_dataset.rules import CONDITIONS, Question, RuleSet, make_questions


class QuestionData(TypedDict):
    text: int
    """Its place in the category's `texts`."""
    heldOut: bool
    answer: str
    said: NotRequired[SaidData]


class QuestionSet(TypedDict):
    """The questions of one condition about one noun."""

    condition: str
    opening: str
    """The lines that every prompt starts with."""
    choices: list[str]
    questions: list[QuestionData]
    recallPrompt: str | None
    recollection: str | None


class AskedData(TypedDict):
    texts: list[str]
    """Four conditions end in the same words, so each text is stored once."""
    sets: list[QuestionSet]
    control: bool


def asked_data(rules: RuleSet, template: str, answers: ModelAnswers | None) -> list[AskedData]:
    """One for each category. Nouns past the first are there only if they were answered."""
    answers = answers or ModelAnswers("", {})
    asked = []
    for category in rules.categories:
        alone = replace(rules, categories=(category,))
        rows = make_questions(alone, CONDITIONS, all_nouns=bool(answers.lines), template=template)
        texts: dict[str, int] = {}
        sets = []
        for (_, noun), group in groupby(rows, lambda row: (row["condition"], row["noun"])):
            own = list(group)
            if noun == category.eval_nouns[0] or any(row["id"] in answers.lines for row in own):
                sets.append(_question_set(own, answers, texts))
        asked.append(AskedData(texts=list(texts), sets=sets, control=answers.is_control(rows)))
    return asked


def _question_set(rows: Sequence[Question], answers: ModelAnswers, texts: dict[str, int]) -> QuestionSet:
    lines = zip(*(row["prompt"].split("\n")[:-1] for row in rows), strict=False)
    opening = "".join(f"{same[0]}\n" for same in takewhile(lambda same: len(set(same)) == 1, lines))
    questions = []
    for row in rows:
        text = texts.setdefault(row["prompt"].removeprefix(opening), len(texts))
        question = QuestionData(text=text, heldOut=row["held_out"], answer=row["answer"])
        if said := answers.said(row):
            question["said"] = said
        questions.append(question)
    return {
        "condition": rows[0]["condition"],
        "opening": opening,
        "choices": rows[0]["choices"],
        "questions": questions,
        "recallPrompt": rows[0]["recall_prompt"],
        "recollection": answers.recollection(rows),
    }
