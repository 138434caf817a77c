"""A grid of LoRA runs, as a recipe file describes it."""

from itertools import product
from math import prod
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from routebench_dataset.data.load_rules import load_corpus, load_rules
from routebench_dataset.errors import InputError
from routebench_dataset.files import StrPath
from routebench_dataset.models.record import TaughtRules
from routebench_dataset.training.lora.run import BaseModelSpec, LoraExperiment, ScoringSettings
from routebench_dataset.training.lora.settings import LoraSettings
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


class LoraRecipe(BaseModel):
    """Each axis is one value or a list, and every combination is a run."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    kind: Literal["lora"] = "lora"
    model: str
    dtype: Literal["float32", "bfloat16"] = "float32"
    categories: Annotated[list[Count], *Axis]
    docs: Annotated[list[Count], *Axis]
    seeds: Annotated[list[Seed], *Axis]
    learning_rates: Annotated[list[Annotated[float, Field(gt=0)]], *Axis] | None = None
    """Instead of `training.learning_rate`."""
    layouts: Annotated[list[str], *Axis] | None = None
    wordings: Annotated[list[str], *Axis] | None = None
    data_seed: Seed = 0
    checkpoint_seeds: list[Seed] | None = None
    """The seeds that keep `training.checkpoints`. By default, all."""
    training: Annotated[LoraSettings, _part_of_training(0)] = LoraSettings()
    runtime: Annotated[LoraRuntime, _part_of_training(1)] = Field(LoraRuntime(), validation_alias="training")
    scoring: ScoringSettings = ScoringSettings()

    def runs(self, data: StrPath | None = None, trust_remote_code: bool = False) -> list[PlannedRun]:
        if self.learning_rates and "learning_rate" in self.training.model_fields_set:
            raise InputError("The recipe gives both learning_rates and training.learning_rate. Keep one.")
        if strays := set(self.checkpoint_seeds or ()) - set(self.seeds):
            raise InputError(f"The recipe's checkpoint seed {min(strays)} is not among its seeds.")
        rates = self.learning_rates or [self.training.learning_rate]
        layouts: list[Any] = self.layouts or [None]
        wordings: list[Any] = self.wordings or [None]
        if prod(map(len, (layouts, wordings, self.categories, self.docs, rates, self.seeds))) > MAX_RUNS:
            raise InputError(f"The recipe has more than the limit of {MAX_RUNS:,} runs.")
        base = BaseModelSpec(self.model, self.dtype)
        runtime = self.runtime.model_copy(update={"trust_remote_code": trust_remote_code})
        rules = load_rules(data, seed=self.data_seed)
        runs = []
        for layout, wording, categories, docs in product(layouts, wordings, self.categories, self.docs):
            corpus = load_corpus(
                data, categories=categories, docs=docs, seed=self.data_seed, layout=layout, wording=wording
            )
            for rate, seed in product(rates, self.seeds):
                keeps = self.checkpoint_seeds is None or seed in self.checkpoint_seeds
                update = {"learning_rate": rate, "checkpoints": self.training.checkpoints if keeps else 0}
                settings = self.training.model_copy(update=update)
                experiment = LoraExperiment(
                    base, corpus.rows, TaughtRules(rules, categories), settings, self.scoring, seed, runtime
                )
                axes = ((corpus.layout, layouts), (corpus.wording, wordings), (f"lr{rate}", rates))
                name = run_name(categories, docs, seed, *(label for label, values in axes if len(values) > 1))
                cell = {
                    "categories": categories,
                    "docs": docs,
                    "layout": corpus.layout,
                    "wording": corpus.wording,
                }
                runs.append(experiment.plan(name, cell | {"learning_rate": rate}))
        return runs


def run_name(categories: int, docs: int, seed: int, *labels: str) -> str:
    return "_".join([f"c{categories}_d{docs}", *labels, f"s{seed}"])
