"""A recipe's grid of LoRA runs."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice, product, starmap
from math import prod
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from routebench_dataset.errors import InputError, allowed_risks
from routebench_dataset.files import StrPath, public_name
from routebench_dataset.models.checkpoint import pretrained_checkpoint
from routebench_dataset.models.identity import base_files
from routebench_dataset.rules.load import (
    document_mix,
    find_corpora,
    load_rules,
    read_provenance,
)
from routebench_dataset.training.lora.base import BaseModelSpec
from routebench_dataset.training.lora.corpus import CorpusLoader
from routebench_dataset.training.lora.run import (
    LoraExperiment,
    perplexity_source,
    text_sha256,
)
from routebench_dataset.training.lora.settings import LoraSettings, ScoringSettings
from routebench_dataset.training.results import Cell
from routebench_dataset.training.run import PlannedRun, Recipe
from routebench_dataset.training.runtime import MAX_FACTOR, LoraRuntime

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
    """One way to train a cell. None is the data's layout or wording, or the training's rate."""

    layout: str | None
    wording: str | None
    learning_rate: float | None


class Tuning(BaseModel):
    """What a recipe may tune to the number of categories."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    learning_rate: float = Field(gt=0, le=MAX_FACTOR)
    weight_decay: float = Field(ge=0, le=MAX_FACTOR)


class LoraRecipe(Recipe):
    """Adapters to train. Each axis is one value or a list, and every combination is a run.

    Args:
        kind: Always "lora".
        model: An axis: the base model, as a folder, a Hub id or a builtin: name.
        revisions: An axis: the branch, tag or commit of each model on the Hub.
        dtype: float32 or bfloat16.
        categories: An axis: how many categories to train on.
        docs: An axis: documents a category.
        seeds: An axis: the seed of the shuffle.
        learning_rates: An axis, instead of `training.learning_rate`.
        layouts: An axis: how a document is laid out.
        wordings: An axis: paraphrased or fixed.
        vary: together, or alone: layouts, wordings and rates each vary while the others keep their first.
        data_seed: An axis: the seed that draws the rules.
        rule_set: default, crossed, table or decoys. By default, the first of those that the data holds.
        checkpoint_seeds: The seeds that keep `training.checkpoints`. By default, all.
        training: Those of `LoraSettings` and `LoraRuntime`.
        from_categories: By a number of categories, the `learning_rate` and `weight_decay` from there on.
        scoring: Those of `ScoringSettings`.
        allow: `unfamiliar-text` trains the pocket model on words that it cannot read.

    Raises:
        pydantic.ValidationError: A value is out of range, or is listed twice.
    """

    kind: Literal["lora"] = "lora"
    model: Annotated[list[str], *Axis]
    revisions: Annotated[list[str], *Axis] | None = None
    dtype: Literal["float32", "bfloat16"] = "float32"
    categories: Annotated[list[Count], *Axis]
    docs: Annotated[list[Count], *Axis]
    seeds: Annotated[list[Seed], *Axis]
    learning_rates: Annotated[list[Annotated[float, Field(gt=0)]], *Axis] | None = None
    layouts: Annotated[list[str], *Axis] | None = None
    wordings: Annotated[list[str], *Axis] | None = None
    vary: Literal["together", "alone"] = "together"
    data_seed: Annotated[list[Seed], *Axis] = Field([0])
    rule_set: str | None = None
    checkpoint_seeds: list[Seed] | None = None
    training: Annotated[LoraSettings, _part_of_training(0)] = LoraSettings()
    runtime: Annotated[LoraRuntime, _part_of_training(1)] = Field(LoraRuntime(), validation_alias="training")
    from_categories: dict[Annotated[int, Field(ge=1)], Tuning] = Field({})
    scoring: ScoringSettings = ScoringSettings()
    allow: Annotated[tuple[str, ...], AfterValidator(allowed_risks)] = ()

    def runs(self, data: StrPath | None = None, trust_remote_code: bool = False) -> list[PlannedRun]:
        return [
            replace(experiment.plan(name), axes=self._axes(experiment))
            for name, experiment in self.experiments(data, trust_remote_code)
        ]

    @property
    def bases(self) -> list[str]:
        """Each model at each revision."""
        if not self.revisions:
            return self.model
        for model in self.model:
            base = pretrained_checkpoint(model)
            if base.builtin or base.location.is_local or base.location.revision:
                raise InputError(f"The recipe's revisions need Hub ids without an @, and {model} is not one.")
        return [f"{model}@{revision}" for model in self.model for revision in self.revisions]

    def tuned(self, categories: int) -> dict[str, float]:
        """The settings that replace those of `training` in a run of this size."""
        reached = [count for count in self.from_categories if count <= categories]
        return self.from_categories[max(reached)].model_dump() if reached else {}

    def input_hashes(self, data: StrPath | None = None) -> dict[str, dict[str, str]]:
        texts = (perplexity_source(model, self.scoring) for model in self.model)
        hashes = {
            f"base model{f' {public_name(model)}' * (len(self.model) > 1)}": base_files(model)
            for model in self.model
        }
        hashes["perplexity text"] = {public_name(text): text_sha256(text) or "" for text in texts}
        if data is not None:
            manifest = find_corpora(data, self.rule_set)
            # A cell that was not built is cut from a larger one, which may be any.
            built = self._cell_names <= manifest.configs.keys()
            hashes["data"] = {
                split.path: manifest.files.get(split.path, "")
                for name in (self._cell_names if built else manifest.configs)
                for split in manifest.configs[name].splits.values()
            }
        return hashes

    def check_cells_nest(self, data: StrPath) -> None:
        """A sweep's table puts a difference between cells down to their sizes."""
        if len(self.layouts or ()) > 1 or len(self.wordings or ()) > 1:
            return  # it asks for cells of several kinds, and its table names them
        manifest = find_corpora(data, self.rule_set)
        cells = {name: made for name, made in read_provenance(manifest).items() if name in self._cell_names}
        if mix := document_mix(manifest, cells):
            raise InputError(
                f"The cells of {data} differ in their seed, layout, wording or bank ({mix}), so they cannot "
                "be compared. Build them together, with --overwrite or another --out."
            )

    def experiments(
        self, data: StrPath | None = None, trust_remote_code: bool = False
    ) -> Iterator[tuple[str, LoraExperiment]]:
        """The name and the experiment of each run."""
        if self.learning_rates and (
            "learning_rate" in self.training.model_fields_set or self.from_categories
        ):
            other = "from_categories" if self.from_categories else "training.learning_rate"
            raise InputError(f"The recipe gives both learning_rates and {other}. Keep one.")
        if strays := set(self.checkpoint_seeds or ()) - set(self.seeds):
            raise InputError(f"The recipe's checkpoint seed {min(strays)} is not among its seeds.")
        if self.scoring.checkpoints and (not self.training.checkpoints or self.checkpoint_seeds == []):
            raise InputError("The recipe scores checkpoints, and keeps none. Set training.checkpoints.")
        if data is not None and len(self.data_seed) > 1:
            raise InputError(
                f"{data} holds one draw of the rules. Leave out the data, or give one data_seed."
            )
        variants, bases = self._variants(), self._labelled_bases()
        axes = bases, self.data_seed, variants, self.categories, self.docs, self.seeds
        if prod(map(len, axes)) > MAX_RUNS:
            raise InputError(f"The recipe has more than the limit of {MAX_RUNS:,} runs.")
        runtime = self.runtime.model_copy(update={"trust_remote_code": trust_remote_code})
        corpus_of = {seed: cache(self._loader(data, seed).load) for seed in self.data_seed}
        for label, data_seed, (layout, wording, rate), categories, docs, seed in product(*axes):
            corpus = corpus_of[data_seed](categories, docs, layout, wording)
            labels = self._labels(
                label, data_seed, Variant(corpus.cell["layout"], corpus.cell["wording"], rate)
            )
            base, settings = BaseModelSpec(bases[label], self.dtype), self._settings(categories, rate, seed)
            yield (
                run_name(categories, docs, seed, *labels),
                LoraExperiment(
                    base, corpus, settings, self.scoring, seed, runtime, self.allow, in_sweep=True
                ),
            )

    def _loader(self, data: StrPath | None, seed: int) -> CorpusLoader:
        rules = load_rules(data, seed=seed, rule_set=self.rule_set)
        if self.scoring.categories:  # a count that cuts a crossed group would otherwise fail after training
            rules.first(min(self.scoring.categories, len(rules)))
        return CorpusLoader(data, rules, seed, self.training.practice)

    def _labelled_bases(self) -> dict[str, str]:
        """By what a run's name calls each."""
        labelled: dict[str, str] = {}
        for base in self.bases:
            model, _, revision = public_name(base).partition("@")
            label = "-".join(re.findall(r"[A-Za-z0-9.]+", f"{model.rpartition('/')[2]} {revision[:12]}"))
            if labelled.setdefault(label, base) != base:
                raise InputError(
                    f"{labelled[label]} and {base} would give their runs one name. Sweep them apart."
                )
        return labelled

    def _axes(self, experiment: LoraExperiment) -> Cell:
        """Those that a run's cell lacks, if they vary."""
        values = {"model": public_name(experiment.base.name), "data_seed": experiment.corpus.data_seed}
        varies = {"model": len(self.bases) > 1, "data_seed": len(self.data_seed) > 1}
        return {axis: value for axis, value in values.items() if varies[axis]}

    @property
    def _cell_names(self) -> set[str]:
        return {f"c{categories}_d{docs}" for categories in self.categories for docs in self.docs}

    def _variants(self) -> list[Variant]:
        layouts, wordings = self.layouts or (None,), self.wordings or (None,)
        rates = self.learning_rates or (None,)
        if self.vary == "together":  # one past the limit is enough to be refused
            return list(islice(starmap(Variant, product(layouts, wordings, rates)), MAX_RUNS + 1))
        first = Variant(layouts[0], wordings[0], rates[0])
        return [
            *(first._replace(layout=layout) for layout in layouts),
            *(first._replace(wording=wording) for wording in wordings[1:]),
            *(first._replace(learning_rate=rate) for rate in rates[1:]),
        ]

    def _settings(self, categories: int, rate: float | None, seed: int) -> LoraSettings:
        keeps = self.checkpoint_seeds is None or seed in self.checkpoint_seeds
        checkpoints = self.training.checkpoints if keeps else 0
        changed = {"learning_rate": rate} if rate else self.tuned(categories)
        return self.training.model_copy(update=changed | {"checkpoints": checkpoints})

    def _labels(self, base: str, data_seed: int, variant: Variant) -> list[str]:
        """Only an axis with several values is in a run's name."""
        labels = (
            base,
            f"rules{data_seed}",
            str(variant.layout),
            str(variant.wording),
            f"lr{variant.learning_rate}",
        )
        axes = (self.bases, self.data_seed, self.layouts, self.wordings, self.learning_rates)
        return [label for label, values in zip(labels, axes, strict=True) if values and len(values) > 1]


def run_name(categories: int, docs: int, seed: int, *labels: str) -> str:
    return "_".join([f"c{categories}_d{docs}", *labels, f"s{seed}"])
