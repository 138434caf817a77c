"""Planning LoRA runs: one for `routebench train lora`, or a grid from a recipe."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import islice, product, starmap
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, cast

from pydantic import AfterValidator, BeforeValidator, Field

from routebench_dataset.errors import InputError, allowed_risks, check_choice, check_integer, require
from routebench_dataset.files import StrPath, public_name, read_text, validate
from routebench_dataset.models.record import TrainingRules
from routebench_dataset.rules import DEFAULT_CONDITIONS, default_rules
from routebench_dataset.rules.category import PUBLISHED
from routebench_dataset.rules.configs import EDITIONS
from routebench_dataset.rules.documents import DocumentSettings, PlainDocument
from routebench_dataset.rules.load import choose_rules, load_corpus, load_rules
from routebench_dataset.training.lora.base import BaseModelSpec, release_base
from routebench_dataset.training.lora.run import LoraExperiment
from routebench_dataset.training.lora.settings import LoraSettings, ScoringSettings
from routebench_dataset.training.lora.texts import MAX_BYTES, read_corpus
from routebench_dataset.training.results import Cell, LoraResult
from routebench_dataset.training.run import PlannedRun, Recipe, complete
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
            taught = TrainingRules(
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


def train_lora(
    model: StrPath,
    out: StrPath | None = None,
    *,
    categories: int | None = None,
    docs: int | None = None,
    seed: int = 1001,
    layout: str | None = None,
    wording: str | None = None,
    data: StrPath | None = None,
    data_seed: int | None = None,
    rule_set: str | None = None,
    corpus: StrPath | None = None,
    categories_file: StrPath | None = None,
    leave_out: Sequence[str] | StrPath = (),
    mask: Sequence[str] | StrPath = (),
    conditions: Sequence[str] | None = None,
    score_checkpoints: bool = False,
    perplexity_text: StrPath | None = None,
    dtype: str = "auto",
    device: str = "auto",
    trust_remote_code: bool = False,
    allow: Sequence[str] = (),
    **settings: Any,
) -> LoraResult:
    """Train one LoRA adapter, reload it from disk and score it.

    The same call resumes an unfinished run, and returns the result of a finished one.

    Args:
        model: The base model: a folder, a Hub id or a builtin: name.
        out: The run's folder. By default, runs/NAME.
        categories: How many categories to train on. By default, 25, or 24 of the crossed ones.
        docs: Documents a category. By default, 10.
        seed: The seed of the shuffle.
        layout: log8, all_first, two_sided or rule_first. By default, that of the data, or log8.
        wording: The rule's wording: paraphrased or fixed. By default, that of the data, or paraphrased.
        data: The folder that `build --out` named, or a Hub namespace. By default, the corpus is made here.
        data_seed: The seed that draws the rules. By default, 0.
        rule_set: default or crossed. By default, the crossed one only if the data holds no other.
        corpus: Any file or dataset with a text column, to train on instead.
        categories_file: The categories that such a corpus teaches: TOML, CSV or CATT's rules.jsonl.
        leave_out: Document ids, or files with one a line. The rest are shuffled afresh.
        mask: Document ids, or files with one a line. They keep their places in the steps, and teach nothing.
        conditions: The conditions to score in. By default, all but gold_reversed.
        score_checkpoints: Also score the start and each checkpoint, to see when the rule is learned.
        perplexity_text: A file or dataset of general text. By default, one that comes with the package.
        dtype: float32, bfloat16, or auto, which is bfloat16 on a GPU that has it.
        device: auto, cpu, cuda or mps.
        trust_remote_code: Run code that comes with the model.
        allow: `unfamiliar-text` trains the pocket model on words that it cannot read. The result records it.
        **settings: Those of `LoraSettings` and `LoraRuntime`.

    Returns:
        What the run's `result.json` holds, and its `folder`.

    Raises:
        InputError: An argument is wrong, the model does not load, `out` holds something else, or training
            diverged.
    """
    check_integer("The seed", seed, 0)
    check_integer("The data seed", data_seed or 0, 0)
    settings, runtime_values = LoraRuntime.separate(settings)
    training = validate(LoraSettings, settings, "Training settings")
    runtime = validate(
        LoraRuntime,
        runtime_values | {"device": device, "trust_remote_code": trust_remote_code},
        "Training settings",
    )
    text = None if perplexity_text is None else str(perplexity_text)
    scoring = validate(
        ScoringSettings,
        {
            "conditions": DEFAULT_CONDITIONS if conditions is None else conditions,
            "perplexity_text": text,
            "checkpoints": score_checkpoints,
        },
        "Scoring settings",
    )
    if score_checkpoints and not training.checkpoints:
        raise InputError("There are no checkpoints to score. Keep some with --checkpoints.")
    check_choice("training dtype", dtype, ("auto", "float32", "bfloat16"))
    rules = choose_rules(data, categories_file, data_seed, None, rule_set)
    if corpus is not None:
        if (docs, layout, wording) != (None, None, None):
            raise InputError(
                "A corpus is trained on as it is. Leave out the docs, the layout and the wording."
            )
        if (rules is None) != (categories is None):
            raise InputError(
                "To score a corpus, give both --categories-file and the --categories that it teaches."
            )
        if rules is None and conditions:
            raise InputError(
                "The conditions have no effect: a corpus with no rules is scored on perplexity alone. Give "
                "its --categories-file and --categories, or leave them out."
            )
        if rules and rules.origin == PUBLISHED and data_seed is not None:
            raise InputError(f"{categories_file} fixes every rule and split, so the data seed has no effect.")
        made_by = DocumentSettings(data_seed or 0)
        documents: Sequence[PlainDocument] = read_corpus(corpus)
        cell: Cell = {"corpus": public_name(corpus), "categories": categories}
        name = f"corpus_s{seed}"
    else:
        if categories_file is not None:
            raise InputError(
                "To train on your own categories, run `build corpora` with them and pass --data."
            )
        rules = rules or default_rules()
        usual = min(EDITIONS[rules.name].category_counts[0], len(rules))
        categories = usual if categories is None else categories
        docs = 10 if docs is None else docs
        made = load_corpus(
            data,
            categories=categories,
            docs=docs,
            seed=data_seed or 0,
            layout=layout,
            wording=wording,
            rule_set=rules.name,
        )
        documents, data_seed = made.rows, made.seed
        made_by = DocumentSettings(made.seed, made.layout, made.wording)
        cell = {"categories": categories, "docs": docs, "layout": made.layout, "wording": made.wording}
        name = run_name(categories, docs, seed, *rules.name_entry().values())
    cell |= rules.name_entry() if rules else {}

    left_out = _named_documents(leave_out, documents, "leave out")
    documents = [document for document in documents if document["id"] not in left_out]
    masked = _named_documents(mask, documents, "mask")
    require("train")
    from routebench_dataset.models.hf.pretrained import choose_device, choose_dtype

    precision = str(choose_dtype(dtype, choose_device(device))).removeprefix("torch.")
    experiment = LoraExperiment(
        BaseModelSpec(str(model), precision),
        documents,
        TrainingRules(rules, len(rules.first(categories)), made_by)
        if rules and categories is not None
        else None,
        training,
        scoring,
        seed,
        runtime,
        frozenset(masked),
        data_seed if corpus is None else None,
        allowed_risks(allow),
    )
    folder = Path("runs", name) if out is None else Path(out)
    run = experiment.plan(name, cell | {"learning_rate": training.learning_rate}, left_out=sorted(left_out))
    try:
        return {**cast(LoraResult, complete(run, folder)), "folder": str(folder)}
    finally:
        release_base()


def _named_documents(
    given: Sequence[str] | StrPath, documents: Sequence[PlainDocument], action: str
) -> set[str]:
    known = {document["id"] for document in documents}
    entries = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    names: set[str] = set()
    for entry in map(str, entries):
        if entry in known or not Path(entry).is_file():
            names.add(entry)
        elif text := read_text(entry, MAX_BYTES).strip():
            names.update(filter(None, map(str.strip, text.split("\n"))))
        else:
            raise InputError(f"{entry} lists no document to {action}.")
    # A misspelt id would leave its document in, and the experiment would show nothing.
    if unknown := sorted(names - known):
        raise InputError(f"Cannot {action} {unknown[0]!r}: the corpus has no such id. One is {min(known)!r}.")
    if names == known:
        raise InputError(f"If you {action} every document, there is nothing to train on.")
    return names
