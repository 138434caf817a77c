"""One LoRA run from end to end: train, reload from disk, score."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from typing import Any

from routebench_dataset.errors import InputError, require
from routebench_dataset.evaluation.rules import ask_questions, score_choices
from routebench_dataset.files import file_sha256, json_lines, json_sha256, public_name, write_text
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.marks import ModelDescription
from routebench_dataset.models.base import Model
from routebench_dataset.models.builtin import check_readable, own_perplexity_text
from routebench_dataset.models.record import TrainingRules, base_files
from routebench_dataset.results.selectivity import SelectivityScores, conditions_of, leading_metric
from routebench_dataset.rules import CONDITIONS, QUEUES, RuleSet, make_questions
from routebench_dataset.rules.documents import PlainDocument
from routebench_dataset.scoring.selectivity import score_shortcuts
from routebench_dataset.statistics import Value
from routebench_dataset.training.lora.base import (
    BaseModelSpec,
    base_perplexity,
    general_texts,
    load_base,
    local_identity,
    pin_base,
)
from routebench_dataset.training.lora.settings import (
    LoraSettings,
    ScoringSettings,
    checkpoint_name,
    run_bytes,
)
from routebench_dataset.training.results import Cell, CheckpointScores, LoraOutcome, LoraStep, OutOfMemory
from routebench_dataset.training.run import LORA_HISTORY, SCORING_HISTORY, PlannedRun, is_main_process
from routebench_dataset.training.runtime import NOT_IN_FILES, LoraRuntime
from routebench_dataset.training.tracking import tracked


def summarise(scores: SelectivityScores | None) -> dict[str, Value]:
    """Under each condition's name is its plain selectivity, or its accuracy. The leading metric is first."""
    summary, asked = {}, conditions_of(scores) if scores else {}
    for condition in (name for name in CONDITIONS if name in asked):
        figures = asked[condition]
        if leading_metric(condition, figures) == "selectivity_directed":
            summary[f"{condition}_directed"] = figures["selectivity_directed"]
        summary[condition] = figures.get("selectivity", figures["accuracy"])
        if "selectivity" in figures:
            summary[f"{condition}_held_out"] = figures["selectivity_held_out"]
    return summary


def forced_splits(steps: Sequence[LoraStep]) -> list[OutOfMemory]:
    """Each time that lack of memory changed the number of passes."""
    return [
        {"step": next(stretch)["step"], "accumulation": passes}
        for passes, stretch in groupby(steps, lambda step: step.get("accumulation"))
        if passes
    ]


STEPS, ANSWERS = "steps.jsonl", "answers.jsonl"
GENERAL_TEXT = str(files("routebench_dataset") / "recipes" / "general-text.txt")
CHARACTERS_PER_TOKEN = 3.6
MAX_EXAMPLES = 20_000_000


def corpus_sha256(documents: Sequence[PlainDocument]) -> str:
    return json_sha256([[document["id"], document["text"]] for document in documents])


@dataclass(frozen=True)
class LoraExperiment:
    base: BaseModelSpec
    documents: Sequence[PlainDocument]
    taught: TrainingRules | None
    """None for a corpus whose rules we do not know. Such a run is scored on perplexity alone."""
    settings: LoraSettings
    scoring: ScoringSettings
    seed: int
    runtime: LoraRuntime = field(default_factory=LoraRuntime)
    masked: frozenset[str] = frozenset()
    data_seed: int | None = None
    """What made the documents, so that they can be made again. The key has their hash instead."""
    allow: Sequence[str] = ()
    in_sweep: bool = False
    """Whether the runs in the folders beside this one's share its base model."""

    @property
    def perplexity_text(self) -> str:
        return self.scoring.perplexity_text or str(own_perplexity_text(self.base.name) or GENERAL_TEXT)

    @property
    def scores_checkpoints(self) -> bool:
        return self.scoring.checkpoints and self.settings.checkpoints > 0

    def plan(self, name: str, cell: Cell, **recorded: Any) -> PlannedRun:
        count, settings = len(self.documents), self.settings
        steps = settings.total_steps(count)
        examples = steps * settings.batch_size
        if settings.checkpoints > steps:
            raise InputError(f"{name} has {steps} steps, too few for {settings.checkpoints} checkpoints.")
        if examples > MAX_EXAMPLES:
            raise InputError(f"{name} would read {examples:,} documents. The limit is {MAX_EXAMPLES:,}.")
        if self.scoring.checkpoints and not (self.taught and self.scoring.conditions):
            raise InputError(f"{name} is asked no questions, so its checkpoints cannot be scored.")
        characters = sum(len(document["text"]) for document in self.documents)
        text = self.perplexity_text
        training = LORA_HISTORY.record(settings) | {"steps": steps}
        scoring = SCORING_HISTORY.record(self.scoring) | {"perplexity_text": public_name(text)}
        # These two stand apart, since the seeds of one cell may differ in them.
        checkpoints, _ = training.pop("checkpoints"), scoring.pop("checkpoints", None)
        run = PlannedRun(
            name=name,
            kind="lora",
            cell=cell,
            seed=self.seed,
            settings={
                "model": public_name(self.base.name),
                "model_files": local_identity(self.base.name),
                "dtype": self.base.dtype,
                "training": training,
                "checkpoints": checkpoints,
                **({"score_checkpoints": True} if self.scores_checkpoints else {}),
                "scoring": scoring,
                "perplexity_sha256": file_sha256(Path(text)) if Path(text).is_file() else None,
                "documents": count,
                "corpus_sha256": corpus_sha256(self.documents),
                "rules_sha256": self.taught and self.taught.rules.first(self.taught.categories).fingerprint(),
                **({"masked": sorted(self.masked)} if self.masked else {}),
                **recorded,
            },
            steps=steps,
            checkpoints=settings.checkpoints,
            tokens=round(examples * characters / count / CHARACTERS_PER_TOKEN),
            bytes=run_bytes(self.base.name, self.base.dtype, settings),
            work=self._work,
            base_files=base_files(self.base.name),
        )
        return tracked(run, self.runtime.report_to)

    def _work(self, folder: Path) -> LoraOutcome | None:
        require("train")
        return replace(self, base=pin_base(self.base, folder, self.in_sweep))._train_and_measure(folder)

    def _train_and_measure(self, folder: Path) -> LoraOutcome | None:
        base_perplexity(self.base, self.runtime, self.perplexity_text)  # a bad text fails before training
        marks: ModelDescription = {}
        rules = self.taught.rules.first(self.taught.categories) if self.taught else None
        texts = (document["text"] for document in self.documents)
        check_readable(load_base(self.base, self.runtime)[1], rules, texts, self.allow, marks)
        if not (folder / STEPS).exists():  # otherwise the run was stopped while it was being scored
            self._train(folder)
        return self._measure(folder, marks) if is_main_process() else None

    def _train(self, folder: Path) -> None:
        from routebench_dataset.training.lora.trainer import train_adapter

        log = train_adapter(
            *load_base(self.base, self.runtime),
            self.documents,
            self.settings,
            self.runtime,
            folder,
            seed=self.seed,
            queues=self.taught.rules.queues if self.taught else QUEUES,
            taught=self.taught,
            masked=self.masked,
        )
        if is_main_process():
            write_text(folder / STEPS, json_lines(log))

    def _measure(self, folder: Path, marks: ModelDescription) -> LoraOutcome:
        from routebench_dataset.models.hf.measures import perplexity

        model = self._reload(folder, FINAL_MODEL)
        scores = self._score(model, folder)
        before, tokens = base_perplexity(self.base, self.runtime, self.perplexity_text)
        after, _ = perplexity(model, general_texts(self.perplexity_text))
        steps = [json.loads(line) for line in (folder / STEPS).read_text(encoding="utf-8").splitlines()]
        kept = [0, *self.settings.checkpoint_steps(len(self.documents))]
        pace = self.runtime.model_dump(exclude={*NOT_IN_FILES, "report_to"})
        outcome: LoraOutcome = {
            "model": model.description | marks,
            "data_seed": self.data_seed,
            "pace": pace | {"accumulation": steps[-1].get("accumulation", self.runtime.accumulation)},
            "processes": int(os.environ.get("WORLD_SIZE", "1")),
            "exposures": len(steps) * self.settings.batch_size / len(self.documents),
            "checkpoint_steps": kept,
            "final_loss": steps[-1]["loss"],
            "scores": scores,
            "perplexity": {"base": before, "adapter": after, "tokens": tokens},
            "summary": summarise(scores) | {"perplexity_ratio": after / before},
        }
        if scores and "direct" in scores and (rules := self._scored_rules):
            outcome["shortcuts"] = score_shortcuts(rules)
        if splits := forced_splits(steps):
            outcome["out_of_memory"] = splits
        if self.scores_checkpoints:  # the last of them is the final adapter
            curve = [self._score_checkpoint(folder, step) for step in kept[:-1]]
            outcome["checkpoint_scores"] = [*curve, {"step": kept[-1], "summary": summarise(scores)}]
        return outcome

    def _score_checkpoint(self, folder: Path, step: int) -> CheckpointScores:
        name = checkpoint_name(step)
        return {"step": step, "summary": summarise(self._score(self._reload(folder, name), folder / name))}

    def _reload(self, folder: Path, name: str) -> Any:
        from routebench_dataset.models.hf.adapters import Adapter
        from routebench_dataset.models.hf.local import LocalModel

        base, tokenizer = load_base(self.base, self.runtime)
        if not (folder / name).is_dir() or (adapter := Adapter.find(folder / name)) is None:
            raise InputError(f"{folder} has lost its {name}. Remove the folder to train it again.")
        return LocalModel(adapter.attach(base), tokenizer, name=public_name(self.base.name))

    @property
    def _scored_rules(self) -> RuleSet | None:
        if self.taught is None or not self.scoring.conditions:
            return None
        trained = self.taught.categories
        return self.taught.rules.first(min(self.scoring.categories or trained, trained))

    def _score(self, model: Model, folder: Path) -> SelectivityScores | None:
        if (rules := self._scored_rules) is None:
            return None
        rows = make_questions(rules, self.scoring.conditions)
        return score_choices(rows, ask_questions(model, rows, folder / ANSWERS))
