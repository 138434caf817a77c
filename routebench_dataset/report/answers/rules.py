"""Did the model learn the rules? The answer rests on the `reading` that the metric gave each result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from routebench_dataset.report.answers.answer import NOT_MEASURED, Answer, counted, some_names, spoken
from routebench_dataset.report.chart import Chart
from routebench_dataset.report.contents import captioned
from routebench_dataset.report.rules.entries import RuleRows, ScoredSetup
from routebench_dataset.report.rules.views import HEADINGS, condition_charts, lead_of, selectivity_charts
from routebench_dataset.report.sweep_table import SHARED_START


class Finding(NamedTuple):
    headline: str
    predicate: str
    marks: tuple[str, ...]
    """Words that only the readings of this kind hold."""


USED = Finding(
    "Yes.",
    "follows the rules on cases that no document shows, better than a look-up table",
    ("stored and used",),
)
FINDINGS = (
    USED,
    Finding(
        "At most in part.",
        "answers better than chance, but a shortcut could explain its score",
        ("partly used", "not tied to their nouns", "cannot show a rule"),
    ),
    Finding("Stored, but not used.", "has stored the rules, but does not apply them", ("but not used",)),
    Finding("No.", "follows the deciding property the wrong way round", ("used backwards",)),
    Finding("No.", "can apply a rule that it is shown, but has stored none", ("is not stored",)),
)
UNSETTLED = Finding("The results cannot tell.", "is not shown either to use the rules or to lack them", ())
DECIDES = "Does the right property decide?"
SCALES = {
    "selectivity": "It is 1 if answers depend on the deciding property alone, and 0 by chance.",
    "selectivity_directed": "It is 1 if answers follow each noun’s rule. On the crossed set, it is 0 at most "
    "if they ignore the noun.",
}


def rules_answer(rows: RuleRows, caveats: Sequence[str] = ()) -> Answer:
    """It is about the adapters if there are any, and otherwise about the models that were asked."""
    asked = [row for row in rows.in_order if row.readings]
    bases = [cell.before for cell in rows.cells]
    subjects = [row for row in asked if row.role == "adapter"] or [
        row for row in asked if row.role == "model"
    ]
    others = [row.label for row in asked if row not in subjects and row not in bases]
    if not subjects:
        if others:
            why = "the documents were in context, so a rule may have been read rather than learned"
            return Answer("Not tested.", f"For {some_names(others)}, {why}.", chart=_chart([], asked))
        return Answer(NOT_MEASURED, "No model has been asked the Cedar/Birch questions.")
    counts = Counter(finding_of(reading) for row in subjects for reading in row.readings)
    evidence = list(_one_subject(subjects[0]) if len(subjects) == 1 else _many_subjects(subjects))
    if any(row.before and finding_of(row.before.readings[0]) == USED for row in subjects):
        evidence.insert(0, ("Not from training.", "A base model followed these rules before it was trained."))
    if any(len(row.scores) > 1 for row in subjects):
        evidence.append(("What do the seeds vary?", SHARED_START))
    if others:
        evidence.append(("Also asked.", f"The tables have {some_names(others)} too."))
    evidence += [("Take care.", caveat) for caveat in caveats]
    return Answer(_headline(counts), _sentence(subjects, counts), evidence, _chart(subjects, asked))


def finding_of(reading: str) -> Finding:
    return next((own for own in FINDINGS if any(mark in reading for mark in own.marks)), UNSETTLED)


def _headline(counts: Counter[Finding]) -> str:
    if len(headlines := {finding.headline for finding in counts}) == 1:
        return headlines.pop()
    return (
        f"In {counts[USED]} of {counts.total()} results." if counts[USED] else "No result shows that it did."
    )


def _sentence(subjects: Sequence[ScoredSetup], counts: Counter[Finding]) -> str:
    first, total = subjects[0], counts.total()
    start, name = "", "the model"
    if len(subjects) == 1:
        name = first.setup
        if first.docs and first.categories:
            each = "each of " * (first.categories > 1) + counted(first.categories, "category", "categories")
            start = f"After training on {counted(first.docs, 'document')} for {each}, "
    if total == 1:
        return f"{start}{name} {next(iter(counts)).predicate}."
    unit = "seeds" if len(subjects) == 1 else "results"
    every = "both" if total == 2 else f"all {total}"
    parts = [
        f"{'it' if place else name} {finding.predicate} "
        + (f"({every} {unit})" if counts[finding] == total else f"({counts[finding]} of {total} {unit})")
        for place, finding in enumerate(own for own in (*FINDINGS, UNSETTLED) if own in counts)
    ]
    sentence = f"{start}{'; '.join(parts)}."
    return sentence if len(subjects) == 1 else sentence[0].upper() + sentence[1:]


def _one_subject(row: ScoredSetup) -> Iterator[tuple[str, str]]:
    key = lead_of([row])
    if selectivity := row.figure("direct", key):
        before = row.before and row.before.figure("direct", key)
        against = f", against {spoken(before, 2)} before training" if before else ""
        yield DECIDES, f"{HEADINGS[key]} is {spoken(selectivity, 2)}{against}. {SCALES[key]}"
    if accuracy := row.figure("direct", "accuracy"):
        looked_up = row.look_up and row.look_up.get("accuracy")
        table = f", and copying the nearest trained case gets {_percent(looked_up)}" if looked_up else ""
        yield (
            "Is it more than memory?",
            f"It gets {_percent(accuracy.value)} of held-out cases. Guessing gets 50%{table}.",
        )
    if ratio := row.perplexity():
        yield (
            "What did training cost?",
            f"Perplexity on other text is {spoken(ratio, 2)} times the base model’s.",
        )
    for reading in dict.fromkeys(row.readings):
        if finding_of(reading) != USED:
            yield "The metric’s reading.", reading


def _many_subjects(subjects: Sequence[ScoredSetup]) -> Iterator[tuple[str, str]]:
    key = lead_of(subjects)
    scored = [(own.value, row.label) for row in subjects if (own := row.figure("direct", key))]
    if scored:
        (low, worst), (high, best) = min(scored), max(scored)
        span = f"runs from {spoken(low, 2)} for “{worst}” to {spoken(high, 2)} for “{best}”"
        if spoken(low, 2) == spoken(high, 2):
            span = f"is {spoken(low, 2)} wherever it was measured"
        yield DECIDES, f"{HEADINGS[key]} {span}. {SCALES[key]}"
    if short := [row.label for row in subjects if set(map(finding_of, row.readings)) != {USED}]:
        yield "Where is a rule not shown?", f"In at least one result of {some_names(short)}."
    if ratios := [ratio.value for row in subjects if (ratio := row.perplexity())]:
        span = " to ".join(dict.fromkeys(spoken(end, 2) for end in (min(ratios), max(ratios))))
        yield "What did training cost?", f"Perplexity on other text is {span} times the base model’s."


def _percent(share: float) -> str:
    return f"{spoken(100 * share)}%"


def _chart(subjects: Sequence[ScoredSetup], asked: Sequence[ScoredSetup]) -> Chart | None:
    """The largest grid's curve, if there is one. Otherwise, the conditions side by side."""
    cells = [row for row in subjects if row.docs]
    curves = [own for own in captioned("selectivity", selectivity_charts(cells)) if own.draws_a_line]
    if curves:
        return max(curves, key=lambda chart: sum(len(own.points) for own in chart.series))
    charts = condition_charts(cells, [row for row in asked if row not in cells])
    return next(captioned("conditions", charts), None)
