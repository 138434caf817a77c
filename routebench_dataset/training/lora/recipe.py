"""A grid of LoRA runs, as a recipe file describes it."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import islice, product, starmap
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Field

from routebench_dataset.data.load_rules import load_corpus, load_rules
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.models.record import DocumentSettings, TaughtRules
from routebench_dataset.results.runs import Cell
from routebench_dataset.risks import allowed_risks
from routebench_dataset.training.lora.base import BaseModelSpec
from routebench_dataset.training.lora.run import LoraExperiment
from routebench_dataset.training.lora.settings import LoraSettings, ScoringSettings
from routebench_dataset.training.recipe import Recipe
from routebench_dataset.training.run import PlannedRun
from routebench_dataset.training.runtime import LoraRuntime

MAX_RUNS = 10_000


def _listed(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [value]
    if any(values.count(one) > 1 for one in values[:MAX_RUNS]):
        raise ValueError("a value is listed twice")
    return values


def _part_of_training(part: int) -> BeforeValidator:
    """`[training]` holds the settings and the runtime."""
    return BeforeValidator(
        lambda table: LoraRuntime.separate(table)[part] if isinstance(table, dict) else table
    )


Axis = (BeforeValidator(_listed), Field(min_length=1, max_length=MAX_RUNS))
Count = Annotated[int, Field(strict=True, ge=1)]
Seed = Annotated[int, Field(strict=True, ge=0)]


class Variant(NamedTuple):
    """One way to train a cell. None is the data's own layout or wording."""

    layout: str | None
    wording: str | None
    learning_rate: float


class LoraRecipe(Recipe):
    """Adapters to train. Each axis is one value or a list, and every combination is a run.

    Args:
        kind: Always "lora".
        model: The base model: a folder, a Hub id or a builtin: name.
        dtype: float32 or bfloat16.
        categories: An axis: how many categories are taught.
        docs: An axis: documents a category.
        seeds: An axis: the seed of the shuffle.
        learning_rates: An axis, instead of `training.learning_rate`.
        layouts: An axis: how a document is laid out.
        wordings: An axis: paraphrased or fixed.
        vary: together, or alone: layouts, wordings and rates each vary while the others keep their first.
        data_seed: The seed that draws the rules.
        rule_set: default or crossed. By default, the crossed one only if the data holds no other.
        checkpoint_seeds: The seeds that keep `training.checkpoints`. By default, all.
        training: Those of `LoraSettings` and `LoraRuntime`.
        scoring: Those of `ScoringSettings`.
        allow: `unfamiliar-text` trains the pocket model on words that it cannot read.

    Raises:
        pydantic.ValidationError: A value is out of range, or is listed twice.
    """

    kind: Literal["lora"] = "lora"
    model: str
    dtype: Literal["float32", "bfloat16"] = "float32"
    categories: Annotated[list[Count], *Axis]
    docs: Annotated[list[Count], *Axis]
    seeds: Annotated[list[Seed], *Axis]
    learning_rates: Annotated[list[Annotated[float, Field(gt=0)]], *Axis] | None = None
    layouts: Annotated[list[str], *Axis] | None = None
    wordings: Annotated[list[str], *Axis] | None = None
    vary: Literal["together", "alone"] = "together"
    data_seed: Seed = 0
    rule_set: str | None = None
    checkpoint_seeds: list[Seed] | None = None
    training: Annotated[LoraSettings, _part_of_training(0)] = LoraSettings()
    runtime: Annotated[LoraRuntime, _part_of_training(1)] = Field(LoraRuntime(), validation_alias="training")
    scoring: ScoringSettings = ScoringSettings()
    allow: Annotated[tuple[str, ...], AfterValidator(allowed_risks)] = ()

    def runs(self, data: StrPath | None = None, trust_remote_code: bool = False) -> list[PlannedRun]:
        experiments = self.experiments(data, trust_remote_code)
        return [experiment.plan(name, cell) for name, cell, experiment in experiments]

    def experiments(
        self, data: StrPath | None = None, trust_remote_code: bool = False
    ) -> Iterator[tuple[str, Cell, LoraExperiment]]:
        """The name, the cell and the experiment of each run."""
        if self.learning_rates and "learning_rate" in self.training.model_fields_set:
            raise InputError("The recipe gives both learning_rates and training.learning_rate. Keep one.")
        if strays := set(self.checkpoint_seeds or ()) - set(self.seeds):
            raise InputError(f"The recipe's checkpoint seed {min(strays)} is not among its seeds.")
        if self.scoring.checkpoints and (not self.training.checkpoints or self.checkpoint_seeds == []):
            raise InputError("The recipe scores checkpoints, and keeps none. Set training.checkpoints.")
        variants = self._variants()
        if len(variants) * len(self.categories) * len(self.docs) * len(self.seeds) > MAX_RUNS:
            raise InputError(f"The recipe has more than the limit of {MAX_RUNS:,} runs.")
        base = BaseModelSpec(self.model, self.dtype)
        runtime = self.runtime.model_copy(update={"trust_remote_code": trust_remote_code})
        rules = load_rules(data, seed=self.data_seed, rule_set=self.rule_set)
        if self.scoring.categories:  # a count that cuts a crossed group would otherwise fail after training
            rules.first(min(self.scoring.categories, len(rules)))
        corpus_of = cache(partial(load_corpus, data, seed=self.data_seed, rule_set=rules.name))
        for (layout, wording, rate), categories, docs in product(variants, self.categories, self.docs):
            corpus = corpus_of(categories=categories, docs=docs, layout=layout, wording=wording)
            variant = Variant(corpus.layout, corpus.wording, rate)
            taught = TaughtRules(
                rules, categories, DocumentSettings(corpus.seed, corpus.layout, corpus.wording)
            )
            cell = {"categories": categories, "docs": docs} | variant._asdict() | rules.name_entry()
            for seed in self.seeds:
                settings = self._settings(rate, seed)
                experiment = LoraExperiment(
                    base,
                    corpus.rows,
                    taught,
                    settings,
                    self.scoring,
                    seed,
                    runtime,
                    data_seed=corpus.seed,
                    allow=self.allow,
                    in_sweep=True,
                )
                yield run_name(categories, docs, seed, *self._labels(variant)), cell, experiment

    def _variants(self) -> list[Variant]:
        layouts, wordings = self.layouts or (None,), self.wordings or (None,)
        rates = self.learning_rates or [self.training.learning_rate]
        if self.vary == "together":  # one past the limit is enough to be refused
            return list(islice(starmap(Variant, product(layouts, wordings, rates)), MAX_RUNS + 1))
        first = Variant(layouts[0], wordings[0], rates[0])
        return [
            *(first._replace(layout=layout) for layout in layouts),
            *(first._replace(wording=wording) for wording in wordings[1:]),
            *(first._replace(learning_rate=rate) for rate in rates[1:]),
        ]

    def _settings(self, rate: float, seed: int) -> LoraSettings:
        keeps = self.checkpoint_seeds is None or seed in self.checkpoint_seeds
        checkpoints = self.training.checkpoints if keeps else 0
        return self.training.model_copy(update={"learning_rate": rate, "checkpoints": checkpoints})

    def _labels(self, variant: Variant) -> list[str]:
        """Only an axis with several values is in a run's name."""
        labels = (str(variant.layout), str(variant.wording), f"lr{variant.learning_rate}")
        axes = (self.layouts, self.wordings, self.learning_rates)
        return [label for label, values in zip(labels, axes, strict=True) if values and len(values) > 1]


def run_name(categories: int, docs: int, seed: int, *labels: str) -> str:
    return "_".join([f"c{categories}_d{docs}", *labels, f"s{seed}"])
