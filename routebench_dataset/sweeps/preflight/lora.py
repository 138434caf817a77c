"""The trial of a LoRA recipe. Its runs share a model and an adapter's shape, so one stands for all."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from routebench_dataset.evaluation.ask_rules import ask_questions
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.hf.adapters import Adapter
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.models.hf.prompting import Prompter
from routebench_dataset.results.runs import LoraResult
from routebench_dataset.rules import RuleSet, make_questions
from routebench_dataset.rules.category import CROSSED, GROUP_SIZE
from routebench_dataset.rules.documents import PlainDocument
from routebench_dataset.sweeps.preflight.trial import TRIAL_STEPS, Evidence, bytes_in, measure
from routebench_dataset.training.lora.base import load_base
from routebench_dataset.training.lora.objective import encode_documents
from routebench_dataset.training.lora.run import ANSWERS, STEPS, LoraExperiment
from routebench_dataset.training.lora.settings import INITIAL

TIMED_CATEGORIES = GROUP_SIZE  # which every rule set can be cut to


def try_lora(experiments: Mapping[str, LoraExperiment], scratch: Path, evidence: Evidence) -> None:
    """Add to `evidence` the trial, and the cost of each of the `experiments` by its name."""
    evidence.trackers |= {name for one in experiments.values() for name in one.runtime.report_to}
    rules = max(map(_scored_rules, experiments.values()), key=_count)
    fewest = GROUP_SIZE if rules and rules.name == CROSSED else 1
    short = _shortened(list(experiments.values()), fewest)
    if rules:
        evidence.queue_tokens = _queue_tokens(short, rules)
    folder = scratch / "trial"
    measured = measure(short.plan("the longest documents", {}), folder, short.runtime.device)
    evidence.trials.append(measured.trial(cast(LoraResult, measured.result)["pace"]))

    category_seconds = _category_seconds(short, rules, folder) if rules else 0.0
    for name, experiment in experiments.items():
        settings = experiment.settings
        adapters = 1 + settings.checkpoints * experiment.scores_checkpoints
        scored = adapters * _count(_scored_rules(experiment))
        steps = settings.total_steps(len(experiment.documents))
        evidence.costs[name] = measured.cost(
            steps,
            experiment.runtime.resume_every,
            further_seconds=settings.checkpoints * measured.save_seconds
            + (scored - fewest) * category_seconds,
            size=bytes_in(folder / INITIAL)
            + bytes_in(folder / FINAL_MODEL) * (1 + settings.checkpoints)
            + bytes_in(folder / STEPS) * steps / TRIAL_STEPS
            + bytes_in(folder / ANSWERS) * scored / fewest,
        )


def _shortened(experiments: Sequence[LoraExperiment], categories: int) -> LoraExperiment:
    """The hardest of each part, for a few steps: every batch holds the longest documents."""
    hardest = max(experiments, key=lambda experiment: experiment.settings.learning_rate)
    runtime = hardest.runtime.model_copy(update={"resume_every": TRIAL_STEPS - 1, "report_to": ()})
    short = replace(
        hardest,
        settings=hardest.settings.model_copy(update={"steps": TRIAL_STEPS, "epochs": None, "checkpoints": 0}),
        scoring=hardest.scoring.model_copy(update={"categories": categories, "checkpoints": False}),
        runtime=runtime,
    )
    by_text = {document["text"]: document for experiment in experiments for document in experiment.documents}
    return replace(short, documents=_longest(short, list(by_text.values())))


def _longest(experiment: LoraExperiment, documents: Sequence[PlainDocument]) -> list[PlainDocument]:
    _, tokenizer = load_base(experiment.base, experiment.runtime)
    lengths = [len(encoded.tokens) for encoded in encode_documents(documents, tokenizer)]
    order = sorted(range(len(documents)), key=lambda index: -lengths[index])
    return [documents[index] for index in order[: experiment.settings.batch_size]]


def _scored_rules(experiment: LoraExperiment) -> RuleSet | None:
    if (taught := experiment.taught) is None:
        return None
    return taught.rules.first(min(experiment.scoring.categories or taught.categories, taught.categories))


def _count(rules: RuleSet | None) -> int:
    return len(rules or ())


def _queue_tokens(experiment: LoraExperiment, rules: RuleSet) -> dict[str, list[str]]:
    """As they are scored: in place, after a question."""
    _, tokenizer = load_base(experiment.base, experiment.runtime)
    prompt = make_questions(rules, ["direct"])[0]["prompt"]
    pairs = Prompter(tokenizer).pairs([(prompt, queue) for queue in rules.queues])
    return {
        queue: [tokenizer.decode([token]) for token in answer]
        for queue, (_, answer) in zip(rules.queues, pairs, strict=True)
    }


def _category_seconds(experiment: LoraExperiment, rules: RuleSet, folder: Path) -> float:
    """Timed apart from the trial, whose ending is mostly what a run pays once however many it scores."""
    adapter = Adapter.find(folder / FINAL_MODEL)
    if adapter is None or not experiment.scoring.conditions:
        return 0.0
    base, tokenizer = load_base(experiment.base, experiment.runtime)
    model = LocalModel(adapter.attach(base), tokenizer, name=experiment.base.name)
    categories, start = min(TIMED_CATEGORIES, _count(rules)), time.monotonic()
    ask_questions(model, make_questions(rules.first(categories), experiment.scoring.conditions))
    return (time.monotonic() - start) / categories
