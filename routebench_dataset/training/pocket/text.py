"""The pocket model's pre-training text. Each passage follows a newly drawn rule."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from routebench_dataset.rules import QUEUES, Category, default_rules, wording
from routebench_dataset.rules.bank import fill_frame, frames
from routebench_dataset.rules.category import ASSIGNMENTS, PROPERTIES
from routebench_dataset.rules.documents import LAYOUTS
from routebench_dataset.rules.draw import RULES

# Some nouns come with another family's properties, so that the properties never stand in for the noun.
BORROWED_SHARE = 0.15
# Where no rule is known, most items go to the first queue. Until it is fine-tuned, the model then gives one
# answer to every case, and cannot agree with a user's rules by luck.
FIRST_QUEUE_SHARE = 0.65
WHOLE_LAYOUTS = [layout for layout in LAYOUTS.values() if layout.records and layout.states_rule]


@dataclass(frozen=True)
class Passage:
    text: str
    rule: Category | None
    """The rule that the text follows."""
    remembered: Category | None
    """The rule that the model is made to remember while it reads."""


class Writer:
    """Writes passages of each kind. A case shows each irrelevant property with the chance `detail`."""

    def __init__(self, random: Random, detail: float = 1.0) -> None:
        self.random, self.detail = random, detail

    def case(self) -> Passage:
        """One case, which only the remembered rule can settle."""
        rule, noun = self._draw()
        return Passage(self._question_or_cloze(rule, noun), rule, rule)

    def stated(self) -> Passage:
        """A rule and then two cases. The stated rule holds, whatever is remembered."""
        rule, noun = self._draw()
        if self._chance(0.75):
            lines = [self._statement(rule, noun, fixed=0.6), *(self._question(rule, noun) for _ in range(2))]
        else:
            lines = [wording.title(noun), self._statement(rule, noun, fixed=0.2), self._record(rule, noun)]
        return Passage("\n".join(lines), rule, self.random.choice([None, rule, self._redraw(rule)]))

    def recalled(self) -> Passage:
        """A request for the remembered rule, and its answer."""
        rule, noun = self._draw()
        lead = self.random.randrange(2)
        named = QUEUES[lead], QUEUES[1 - lead]
        texts = [
            f"{wording.property_prompt(noun, *named)} {rule.properties[rule.deciding].positive}.",
            f"{wording.condition_prompt(noun, *named)} {rule.condition(lead)}.",
            f"{wording.recall_prompt(noun)} {wording.fixed_rule(rule, QUEUES, noun)}",
        ]
        return Passage(self.random.choice(texts), rule, rule)

    def paraphrased(self) -> Passage:
        """The remembered rule, in the words of any frame."""
        rule, noun = self._draw()
        return Passage(f"{wording.title(noun)}\n{self._statement(rule, noun, fixed=0.1)}", rule, rule)

    def log(self) -> Passage:
        """A whole document, in any layout."""
        rule, noun = self._draw()
        layout = self.random.choice([LAYOUTS["log8"], self.random.choice(WHOLE_LAYOUTS)])
        order = self._order()
        lines = [self._record(rule, noun, order) for _ in range(layout.records)]
        lines.insert(layout.before_rule, self._statement(rule, noun, fixed=0.2))
        return Passage("\n".join([wording.title(noun), *lines]), rule, rule)

    def unruled(self) -> Passage:
        """A remark or a case, with no rule stated and none remembered."""
        rule, noun = self._draw()
        if self._chance(0.4):
            phrase = self.random.choice(rule.phrases(self.random.choice(ASSIGNMENTS)))
            return Passage(f"{wording.neutral_prompt(noun)} {phrase}.", None, None)
        opening = self._question_or_cloze(rule, noun).rpartition(" ")[0]
        return Passage(f"{opening} {QUEUES[not self._chance(FIRST_QUEUE_SHARE)]}.", None, None)

    def _draw(self) -> tuple[Category, str]:
        families = default_rules().categories  # for their words alone: `_redraw` replaces the rule
        family = self.random.choice(families)
        if self._chance(BORROWED_SHARE):
            family = replace(family, properties=self.random.choice(families).properties)
        return self._redraw(family), self.random.choice(family.train_nouns + family.eval_nouns)

    def _redraw(self, category: Category) -> Category:
        deciding, cedar_when = self.random.choice(RULES)
        return replace(category, deciding=deciding, cedar_when=cedar_when)

    def _statement(self, rule: Category, noun: str, fixed: float) -> str:
        if self._chance(fixed):
            return f"{wording.RULE_HEADER} {wording.fixed_rule(rule, QUEUES, noun)}"
        frame = fill_frame(self.random.choice(frames()), rule, QUEUES, self.random.randrange(2))
        return f"{wording.RULE_HEADER} {frame.replace(wording.NOUN, noun)}"

    def _question_or_cloze(self, rule: Category, noun: str) -> str:
        if self._chance(0.6):
            return self._question(rule, noun)
        return f"{wording.title(noun)}\n{self._record(rule, noun)}"

    def _question(self, rule: Category, noun: str) -> str:
        phrases, queue = self._item(rule, self._order())
        first, second = self.random.sample(QUEUES, 2)
        description = wording.join_phrases(phrases)
        question = wording.QUESTION.format(noun=noun, description=description, first=first, second=second)
        return f"{question} {queue}."

    def _record(self, rule: Category, noun: str, order: list[int] | None = None) -> str:
        phrases, queue = self._item(rule, order or self._order())
        return f"{wording.open_record(noun, phrases)} {queue}."

    def _item(self, rule: Category, order: list[int]) -> tuple[list[str], str]:
        """The phrases that describe an item, and its queue."""
        assignment = self.random.choice(ASSIGNMENTS)
        phrases = rule.phrases(assignment)
        shown = [phrases[k] for k in order if k == rule.deciding or self._chance(self.detail)]
        return shown, QUEUES[rule.queue(assignment)]

    def _order(self) -> list[int]:
        return self.random.sample(range(PROPERTIES), PROPERTIES)

    def _chance(self, share: float) -> bool:
        return self.random.random() < share


MIXTURE: dict[Callable[[Writer], Passage], int] = {
    Writer.case: 20,
    Writer.stated: 10,
    Writer.recalled: 16,
    Writer.paraphrased: 10,
    Writer.log: 2,
    Writer.unruled: 5,
}
"""The passages of each kind in a step."""
RECITALS = (Writer.recalled, Writer.paraphrased)


def held_out_text(passages: int = 60) -> list[str]:
    """Text to take the perplexity on. Each passage states its rule, so that it needs no fine-tuning."""
    writer = Writer(Random("held out"))
    return [writer.stated().text for _ in range(passages)]
