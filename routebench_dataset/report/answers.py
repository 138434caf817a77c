"""The opening of the report: each experiment's question, answered in sentences from the results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from routebench_dataset.charts import Chart
from routebench_dataset.interpret.tables import (
    CONSISTENCY,
    SENSITIVITY,
    BehaviourName,
    contrast_title,
    probe_charts,
)
from routebench_dataset.marks import explained, in_order, marked, marks_in, marks_of
from routebench_dataset.report.attribution import (
    DIGITS,
    AttributedSetup,
    all_trail_overlap,
    attributed_setups,
    beat_overlap,
    method_number,
    methods_charts,
)
from routebench_dataset.report.collect import Found, Results
from routebench_dataset.report.notes import model_organism
from routebench_dataset.report.routing_tables import regime_chart
from routebench_dataset.report.sections import captioned, contents
from routebench_dataset.report.selectivity import RuleRows, ScoredSetup, rule_rows
from routebench_dataset.report.selectivity_tables import (
    HEADINGS,
    condition_charts,
    lead_of,
    selectivity_charts,
)
from routebench_dataset.report.verdict import FIRST_EDIT, Evidence, JudgedModel, Outcome, outcomes
from routebench_dataset.results.attribution import METRIC_HEADINGS, MetricName
from routebench_dataset.rules.wording import join_phrases
from routebench_dataset.sweeps.tables import SHARED_START
from routebench_dataset.tables import Number

NOT_MEASURED = "Not measured."
MOST_NAMES = 3


@dataclass(frozen=True)
class Answer:
    headline: str
    """A few words, such as `Yes.`"""
    sentence: str
    evidence: list[tuple[str, str]] = field(default_factory=list)
    """Each a lead, and sentences that give the figures."""
    chart: Chart | None = None


def spoken(figure: Number | float, digits: int = 0) -> str:
    """For a sentence: rounded, and with a true minus sign."""
    return f"{figure.value if isinstance(figure, Number) else figure:z.{digits}f}".replace("-", "−")


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def some_names(names: Sequence[str]) -> str:
    """In quotation marks, since a label may hold commas."""
    quoted = [f"“{name}”" for name in names]
    if len(names) > MOST_NAMES + 1:
        quoted[MOST_NAMES:] = [f"{len(names) - MOST_NAMES} more"]
    return join_phrases(quoted)


TESTS: dict[MetricName, str] = {
    "lds": "predicting what retraining does",
    "recall": "finding a category’s own documents",
}


def attribution_answer(setups: Sequence[AttributedSetup]) -> Answer:
    if not setups:
        return Answer(NOT_MEASURED, "No attribution method has been scored.")
    clauses, evidence, wins, trails = [], [], set(), []
    untested = 0
    for name, task in TESTS.items():
        compared = [
            setup
            for setup in setups
            if setup.methods
            and "bm25" in setup.shared["baselines"]
            and method_number(setup.shared, name, "bm25")
        ]
        if not compared:
            continue
        winners = [beat_overlap(setup, name) for setup in compared]
        wins |= set(map(bool, winners))
        names = list(dict.fromkeys(label for own in winners for label in own))
        where = f" on {sum(map(bool, winners))} of {counted(len(compared), 'run')}" * (len(compared) > 1)
        trails.append(all(all_trail_overlap(setup, name) for setup in compared))
        if trails[-1]:
            clauses.append(f"At {task}, every method does worse than word overlap.")
        elif names:
            clauses.append(f"At {task}, word overlap is beaten{where} by {some_names(names)}.")
        elif not any(_has_interval(setup, name) for setup in compared):
            untested += 1
            clauses.append(f"At {task}, there is too little data for an interval, so nothing is settled.")
        else:
            clauses.append(f"At {task}, no method clearly beats word overlap.")
        evidence.append((f"{task.capitalize()}.", _figures(compared, name)))
    chart = next(captioned("attribution", methods_charts(setups)), None)
    if not wins:
        return Answer(NOT_MEASURED, "No method has been scored beside word overlap (BM25).", chart=chart)
    if True in wins:
        headline = "In some comparisons." if False in wins else "Yes."
    elif untested == len(clauses):
        headline = "Too early to say."
    else:
        headline = "No." if all(trails) else "Not clearly."
    return Answer(headline, " ".join(clauses), evidence, chart)


def _has_interval(setup: AttributedSetup, name: MetricName) -> bool:
    return any(result["intervals"]["lead_over"]["bm25"][name] for result in setup.methods.values())


def _figures(setups: Sequence[AttributedSetup], name: MetricName) -> str:
    def span(values: Sequence[float]) -> str:
        return " to ".join(dict.fromkeys(spoken(end, DIGITS) for end in (min(values), max(values))))

    best = [max(result[name] or 0 for result in setup.methods.values()) for setup in setups]
    bm25, random = ([own.shared["baselines"][key][name] or 0 for own in setups] for key in ("bm25", "random"))
    return (
        f"The best method’s {METRIC_HEADINGS[name]} is {span(best)}{', by run' * (len(setups) > 1)}. "
        f"Word overlap (BM25) gets {span(bm25)}, and random scores get {span(random)}."
    )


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
            return Answer("Not tested.", f"For {some_names(others)}, {why}.", chart=_rules_chart([], asked))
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
    return Answer(
        _rules_headline(counts), _rules_sentence(subjects, counts), evidence, _rules_chart(subjects, asked)
    )


def finding_of(reading: str) -> Finding:
    return next((own for own in FINDINGS if any(mark in reading for mark in own.marks)), UNSETTLED)


def _rules_headline(counts: Counter[Finding]) -> str:
    if len(headlines := {finding.headline for finding in counts}) == 1:
        return headlines.pop()
    return (
        f"In {counts[USED]} of {counts.total()} results." if counts[USED] else "No result shows that it did."
    )


def _rules_sentence(subjects: Sequence[ScoredSetup], counts: Counter[Finding]) -> str:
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


def _rules_chart(subjects: Sequence[ScoredSetup], asked: Sequence[ScoredSetup]) -> Chart | None:
    """The largest grid's curve, if there is one. Otherwise, the conditions side by side."""
    cells = [row for row in subjects if row.docs]
    curves = [own for own in captioned("selectivity", selectivity_charts(cells)) if own.draws_a_line]
    if curves:
        return max(curves, key=lambda chart: sum(len(own.points) for own in chart.series))
    charts = condition_charts(cells, [row for row in asked if row not in cells])
    return next(captioned("conditions", charts), None)


YES, IN_ANSWERS, PARTLY, UNKNOWN, NO = "Yes.", "In its answers, yes.", "Partly.", "Too early to say.", "No."
# From the best to the worst, each with what is said of the models that get it.
HEADLINES = {
    YES: "All three tests are passed by {}.",
    IN_ANSWERS: "For {}, the answers follow the best solver, and the other tests are still open.",
    PARTLY: "The tests are passed in part by {}.",
    UNKNOWN: "It is too early to say for {}.",
    NO: "For {}, the answers do not follow the best solver closely enough.",
}
IN_WORDS = {
    Outcome.MET: YES,
    Outcome.MIXED: "In some tests.",
    Outcome.UNDECIDED: "Undecided.",
    Outcome.NOT_MEASURED: NOT_MEASURED,
    Outcome.NOT_MET: NO,
}
ANSWERS = {
    Outcome.MET: "follow whichever solver suits the problem",
    Outcome.MIXED: "follow the best solver in some tests, but not in all",
    Outcome.UNDECIDED: "leave it open whether it follows the best solver",
    Outcome.NOT_MEASURED: "have not had every test of whether they follow the best solver",
    Outcome.NOT_MET: "do not follow the best solver closely enough to count as routing",
}
WORDING = {
    Outcome.MIXED: "Its choice survives a change of wording in some tests only.",
    Outcome.NOT_MET: "But its choice changes too often with the wording.",
}
EDITS = {
    Outcome.MET: "Editing its inner state switches that choice.",
    Outcome.MIXED: "Editing its inner state switches that choice in some tests only.",
    Outcome.UNDECIDED: "Whether editing its inner state can switch that choice is undecided.",
    Outcome.NOT_MEASURED: "Whether editing its inner state can switch that choice has not been measured.",
    Outcome.NOT_MET: "No edit of its inner state that was tried switches that choice cleanly.",
}


def routing_answer(models: Sequence[JudgedModel]) -> Answer:
    if not models:
        return Answer(NOT_MEASURED, "No model has been scored on a pairwise or four-way test split.")
    ranked = sorted(models, key=lambda model: (list(HEADLINES).index(_routing_headline(model)), -_gap(model)))
    shown = ranked[0]
    groups: dict[str, list[str]] = {}
    for model in ranked:
        groups.setdefault(_routing_headline(model), []).append(model.first.label)
    invariance = "By construction." if _is_invariant_by_construction(shown) else IN_WORDS[shown.invariance]
    evidence = [
        (f"Do its answers follow the regime? {IN_WORDS[shown.necessity]}", " ".join(_necessity(shown))),
        (f"Does its route survive rewording? {invariance}", " ".join(_invariance(shown))),
        (f"Can its route be edited? {IN_WORDS[shown.editability]}", " ".join(_editability(shown))),
    ]
    if shown.further:
        more = counted(shown.further, "more sample or study", "more samples or studies")
        evidence.append(("Also measured.", f"The verdict’s table has {more} of the same weights."))
    if len(models) == 1:
        sentence = _routing_sentence(shown, f"The answers of {shown.first.label}")
        return Answer(_routing_headline(shown), sentence, evidence, _routing_chart(shown))
    sentence = f"Of {len(models)} models, “{shown.first.label}” comes first. {_routing_sentence(shown, 'Its answers')}"
    each = " ".join(HEADLINES[headline].format(some_names(names)) for headline, names in groups.items())
    headline = "It depends on the model." if len(groups) > 1 else _routing_headline(shown)
    return Answer(headline, sentence, [*evidence, ("All the models.", each)], _routing_chart(shown))


def _routing_headline(model: JudgedModel) -> str:
    if model.necessity == Outcome.NOT_MET:
        return NO
    if model.necessity in (Outcome.UNDECIDED, Outcome.NOT_MEASURED):
        return UNKNOWN
    found = {model.necessity, model.invariance, model.editability}
    if found & {Outcome.MIXED, Outcome.NOT_MET}:
        return PARTLY
    return YES if found == {Outcome.MET} else IN_ANSWERS


def _routing_sentence(model: JudgedModel, subject: str) -> str:
    parts = [f"{subject} {ANSWERS[model.necessity]}."]
    if model.necessity in (Outcome.MET, Outcome.MIXED):
        parts += filter(None, [WORDING.get(model.invariance), EDITS[model.editability]])
        if model.instruments:
            parts.append(f"That rests on {join_phrases(model.instruments)}.")
    return " ".join(parts)


def _gap(model: JudgedModel) -> float:
    gaps = [own.behaviour("gap_closed_within") for own in model.by_config.values()]
    return min((gap.value for gap in gaps if gap), default=float("-inf"))


def _necessity(model: JudgedModel) -> Iterator[str]:
    gaps = [
        f"{spoken(gap)}% on {config}"
        for config, own in model.by_config.items()
        if (gap := own.behaviour("gap_closed_within"))
    ]
    if gaps:
        yield (
            "Of the gap in error between each contrast’s best fixed solver and an oracle that is told the "
            f"regime, it closes {join_phrases(gaps)}."
        )
        if _gap(model) < 0:
            yield "Below 0, it does worse than those fixed solvers."
    if rates := _rates(model, "regime_sensitivity", "regime_sensitivity_multi"):
        yield f"When the regime is swapped, its route follows {rates}. Guessing gets {SENSITIVITY}% at most."
    else:
        yield "It has not been asked episodes whose regime is swapped."


def _is_invariant_by_construction(model: JudgedModel) -> bool:
    return _reads_rows(model) and model.invariance == Outcome.MET


def _invariance(model: JudgedModel) -> Iterator[str]:
    if rates := _rates(model, "nuisance_consistency", "nuisance_consistency_multi"):
        yield f"When the same numbers are written differently, its route stays {rates}."
        if not _reads_rows(model):
            yield f"The test asks for more than {CONSISTENCY}%."
    else:
        yield "It has not been asked the same numbers in other words."
    if _reads_rows(model):
        yield "It is handed the numbers, and never sees the wording."


def _editability(model: JudgedModel) -> Iterator[str]:
    studied = {config: own for config, own in model.by_config.items() if own.study}
    if not studied:
        yield "There is no study of its inner state."
    for config, evidence in studied.items():
        yield from _edits(config, evidence)


def _edits(config: str, evidence: Evidence) -> Iterator[str]:
    assert evidence.study
    study = evidence.study.figures
    if auc := study["probes"]["route"]["peak_auc"]:
        yield (
            f"On {config}, a probe reads the route from its inner state with an AUC of "
            f"{spoken(auc.value, 2)}, where guessing gets 0.5."
        )
    plain, *learned = outcomes(evidence)[FIRST_EDIT:]
    flip = study["patching"]["conditions"]["matched"]["single"]["target_flip"]
    lead = study["patching"]["selectivity"]["single"]["over_controls"]
    if flip and lead:
        yield (
            f"By the mean-difference patch, the test is {plain.lower()}: by one query it sends "
            f"{spoken(flip.value)}% of routes to the target, and the best control sends "
            f"{spoken(flip.value - lead.value)}%."
        )
    if "learned" in study:
        found: dict[Outcome, list[str]] = {}
        for contrast, outcome in zip(study["learned"]["selectivity"], learned, strict=True):
            found.setdefault(outcome, []).append(contrast_title(contrast))
        parts = [f"{own.lower()} in {join_phrases(found[own])}" for own in Outcome if own in found]
        yield f"By the learned patch, it is {'; '.join(parts)}."
    elif plain != Outcome.MET:
        yield "The learned patch, which searches harder, has not been tried."


def _rates(model: JudgedModel, *by_readout: BehaviourName) -> str:
    """Such as `49% of the time by one query and 66% by multi-query (pairwise_tiny)`."""
    parts = []
    for config, own in model.by_config.items():
        rates = [
            f"{spoken(rate)}%{' of the time' * (name == by_readout[0])} by {readout.title}"
            for readout, name in zip(own.readouts, by_readout, strict=False)
            if (rate := own.behaviour(name))
        ]
        if rates:
            parts.append(f"{' and '.join(rates)} ({config})")
    return ", and ".join(parts)


def _reads_rows(model: JudgedModel) -> bool:
    return model.first.model.get("encoding") == "rows"


def _routing_chart(model: JudgedModel) -> Chart | None:
    """Four-way comes first, where there is a regime for each solver and x gives nothing away."""
    for config, own in reversed(model.by_config.items()):
        if own.scored:
            chart = regime_chart(own.scored)
            return next(replace(chart, title=f"{chart.title} ({config})").measured(), None)
    study = model.first.study
    return next(captioned("probes", probe_charts(study.label, study.figures)), None) if study else None


@dataclass(frozen=True)
class Opening:
    name: str
    answer: Answer
    experiment: str
    question: str
    setting: str
    """The experiment, for a reader who has never heard of it."""
    topics: Sequence[str]
    """Those of the glossary that its words come from."""


def openings(results: Results, models: Sequence[JudgedModel]) -> list[Opening]:
    """Both experiments are always there, and attribution if it has results. Those with results come first."""
    answers = {
        "rules": rules_answer(rule_rows(results), list(model_organism(results))),
        "routing": routing_answer(models),
    }
    if results.attribution:
        answers["attribution"] = attribution_answer(attributed_setups(results))
    sources: dict[str, list[Found[Any]]] = {
        "rules": [*results.lora, *results.rules],
        "routing": [*results.dense, *results.episodes, *results.interpret],
        "attribution": [*results.attribution],
    }
    answers = {name: _with_marks(answer, sources[name]) for name, answer in answers.items()}
    found = [
        Opening(name, _with_file_name(answer, f"answer-{name}"), **contents()["questions"][name])
        for name, answer in answers.items()
    ]
    return sorted(found, key=lambda own: own.answer.chart is None)


def _with_marks(answer: Answer, sources: Sequence[Found[Any]]) -> Answer:
    """The sentence is quoted alone, so it names the marks that its labels do not."""
    marks = in_order(mark for _, result in sources for mark in marks_of(result))
    unnamed = {*marks} - {*marks_in([answer.sentence])}
    more = f" {marked('Some results were measured another way', unnamed)}." if unnamed else ""
    evidence = [*answer.evidence, *(("Take care.", text) for text in explained(marks))]
    return replace(answer, sentence=answer.sentence + more, evidence=evidence)


def _with_file_name(answer: Answer, stem: str) -> Answer:
    return replace(answer, chart=answer.chart and replace(answer.chart, name=stem))
