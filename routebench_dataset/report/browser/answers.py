"""A model's saved answers, joined by id to the questions that the page shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NotRequired, Self, TypedDict

from scipy.special import softmax

from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answer_file import question_hash
from routebench_dataset.evaluation.ask_rules import LIKELIHOODS, shown_of
from routebench_dataset.evaluation.saved_answers import SavedAnswers
from routebench_dataset.files import StrPath
from routebench_dataset.models.scored import calibrated
from routebench_dataset.progress import say
from routebench_dataset.results.marks import explained, marks_of_answers
from routebench_dataset.rules import CONDITIONS, Question, RuleSet, make_questions
from routebench_dataset.scoring.selectivity_answers import reference_of

RULE_KEYS = ("answer", "deciding", "held_out")
"""What a rule decides of a question whose words are the same under every rule."""
ASSUMED_RULES = "These answers do not record their rules. They are scored by the rules on this page."
NAME_THE_RULES = "Name the rules that were asked, with --run, --data or --rule-set."


class SaidData(TypedDict):
    choice: str | None
    """None if the reply named no one choice."""
    share: NotRequired[float]
    """The choice's part of the probability that all the choices have together."""
    reply: NotRequired[str]


@dataclass(frozen=True)
class ModelAnswers:
    source: str
    """The run or the file, without the folders above it."""
    lines: Mapping[str, Mapping[str, Any]]
    """By the question's id."""
    records_rules: bool = True

    @classmethod
    def read(cls, path: StrPath, source: str, rules: RuleSet, template: str) -> Self:
        """Every answer must be to one of the questions of `rules`, in its very words."""
        saved = SavedAnswers.read(path)
        if saved.benchmark != "rules":
            raise InputError(f"{path} answers episodes. Give a file that `eval rules --save` wrote.")
        rows = make_questions(rules, CONDITIONS, all_nouns=True, template=template)
        questions = {row["id"]: row for row in rows}
        for key, line in saved.lines.items():
            _check_line(path, line, questions.get(key))
        if not saved.has_references:
            say(f"Warning: {path} does not record its rules, so it is marked by the ones on the page.")
            saved = saved.with_references({key: reference_of(questions[key]) for key in saved.lines})
            return cls(source, saved.lines, records_rules=False)
        return cls(source, saved.lines)

    def about(self, rules: RuleSet) -> Self:
        """Without the answers about other categories, such as the control of a run."""
        ids = {category.id for category in rules.categories}
        lines = {key: line for key, line in self.lines.items() if line["reference"]["category_id"] in ids}
        if others := len(self.lines) - len(lines):
            say(f"Warning: {others:,} answers are about categories past the page’s, and are not shown.")
        return replace(self, lines=lines)

    @property
    def cautions(self) -> list[str]:
        assumed = [] if self.records_rules else [ASSUMED_RULES]
        return [*explained(marks_of_answers(self.lines.values())), *assumed]

    def said(self, question: Question) -> SaidData | None:
        if (line := self.lines.get(question["id"])) is None:
            return None
        said = SaidData(choice=line["prediction"])
        if "reply" in line:
            said["reply"] = line["reply"]
        if "scores" in line and line["method"] in LIKELIHOODS:
            shares = softmax(calibrated(line["scores"], line.get("neutral_scores")))
            said["share"] = round(float(shares[question["choices"].index(line["prediction"])]), 4)
        return said

    def recollection(self, questions: Sequence[Question]) -> str | None:
        """The rule as the model stated it before these `self` questions."""
        return next((line.get("recollection") for line in self._lines_of(questions)), None)

    def is_control(self, questions: Sequence[Question]) -> bool:
        """Whether they were asked with `--untrained`, and so count in no total."""
        return any(line["reference"].get("untrained") for line in self._lines_of(questions))

    def _lines_of(self, questions: Sequence[Question]) -> list[Mapping[str, Any]]:
        return [self.lines[row["id"]] for row in questions if row["id"] in self.lines]


def _check_line(path: StrPath, line: Mapping[str, Any], question: Question | None) -> None:
    key = line["id"]
    if question is None:
        raise InputError(f"{path} answers other rules: none here has the question {key}. {NAME_THE_RULES}")
    reference = line.get("reference", question)
    if any(reference[name] != question.get(name) for name in RULE_KEYS):
        raise InputError(f"{path} answers other rules: {key} has another rule here. {NAME_THE_RULES}")
    if line.get("question") != question_hash(shown_of(question)):
        raise InputError(
            f"{path} answers {key} in other words than the page would show. {NAME_THE_RULES} "
            "If they were asked with a --question-template, give that too."
        )
