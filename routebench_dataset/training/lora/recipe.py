"""Planning LoRA runs: one for `routebench train lora`, or a grid from a recipe."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice, product, starmap
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, cast

from pydantic import AfterValidator, BeforeValidator, Field

from routebench_dataset.errors import InputError, allowed_risks, check_choice, check_integer, require
from routebench_dataset.files import StrPath, public_name, read_text, read_toml, validate
from routebench_dataset.models.identity import base_files
from routebench_dataset.models.record import TrainingRules
from routebench_dataset.rules import DEFAULT_CONDITIONS, RuleSet, default_rules
from routebench_dataset.rules.category import PUBLISHED
from routebench_dataset.rules.configs import EDITIONS
from routebench_dataset.rules.documents import DocumentSettings, PlainDocument
from routebench_dataset.rules.load import (
    choose_rules,
    document_mix,
    find_corpora,
    load_corpus,
    load_rules,
    read_provenance,
)
from routebench_dataset.rules.practice import practice_documents
from routebench_dataset.training.lora.base import BaseModelSpec, release_base
from routebench_dataset.training.lora.run import (
    LoraExperiment,
    TrainingCorpus,
    perplexity_source,
    text_sha256,
)
from routebench_dataset.training.lora.settings import LoraSettings, ScoringSettings
from routebench_dataset.training.lora.texts import MAX_BYTES, read_corpus
from routebench_dataset.training.results import LoraResult
from routebench_dataset.training.run import PlannedRun, Recipe, complete, recipe_path
from routebench_dataset.training.runtime import LoraRuntime

MAX_RUNS = 10_000
DEFAULT_DOCS = 10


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
    """One way to train a cell. None is the data's layout or wording."""

    layout: str | None
    wording: str | None
    learning_rate: float


class LoraRecipe(Recipe):
    """Adapters to train. Each axis is one value or a list, and every combination is a run.

    Args:
        kind: Always "lora".
        model: The base model: a folder, a Hub id or a builtin: name.
        dtype: float32 or bfloat16.
        categories: An axis: how many categories to train on.
        docs: An axis: documents a category.
        seeds: An axis: the seed of the shuffle.
        learning_rates: An axis, instead of `training.learning_rate`.
        layouts: An axis: how a document is laid out.
        wordings: An axis: paraphrased or fixed.
        vary: together, or alone: layouts, wordings and rates each vary while the others keep their first.
        data_seed: The seed that draws the rules.
        rule_set: default, crossed, table or decoys. By default, the first of those that the data holds.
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
        return [experiment.plan(name) for name, experiment in self.experiments(data, trust_remote_code)]

    def input_hashes(self, data: StrPath | None = None) -> dict[str, dict[str, str]]:
        text = perplexity_source(self.model, self.scoring)
        hashes = {
            "base model": base_files(self.model),
            "perplexity text": {public_name(text): text_sha256(text) or ""},
        }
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
        corpus_of = cache(_CorpusLoader(data, rules, self.data_seed, self.training.practice).load)
        for (layout, wording, rate), categories, docs in product(variants, self.categories, self.docs):
            corpus = corpus_of(categories, docs, layout, wording)
            labels = self._labels(Variant(corpus.cell["layout"], corpus.cell["wording"], rate))
            for seed in self.seeds:
                settings = self._settings(rate, seed)
                yield (
                    _run_name(categories, docs, seed, *labels),
                    LoraExperiment(
                        base, corpus, settings, self.scoring, seed, runtime, self.allow, in_sweep=True
                    ),
                )

    @property
    def _cell_names(self) -> set[str]:
        return {f"c{categories}_d{docs}" for categories in self.categories for docs in self.docs}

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


def train_lora(
    model: StrPath | None = None,
    out: StrPath | None = None,
    *,
    recipe: StrPath | None = None,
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
        model: The base model: a folder, a Hub id or a builtin: name. By default, the recipe's.
        out: The run's folder. By default, runs/NAME.
        recipe: Take the model, the dtype and the training settings from this recipe, such as pythia. Those
            that are given here win.
        categories: How many categories to train on. By default, 25, or 24 of the crossed ones.
        docs: Documents a category. By default, 10.
        seed: The seed of the shuffle.
        layout: log8, all_first, two_sided, rule_first, cases_only or rule_only. By default, that of the data,
            or log8.
        wording: The rule's wording: paraphrased or fixed. By default, that of the data, or paraphrased.
        data: The folder that `build --out` named, or a Hub namespace. By default, the corpus is made here.
        data_seed: The seed that draws the rules. By default, 0.
        rule_set: default, crossed, table or decoys. By default, the first of those that the data holds.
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
    if recipe is not None:
        taken = _lora_recipe(recipe)
        given = taken.training.model_dump(exclude_unset=True) | taken.runtime.model_dump(exclude_unset=True)
        if settings.keys() & {"steps", "epochs"}:  # either replaces both
            given |= {"steps": None, "epochs": None}
        rate = {"learning_rate": taken.learning_rates[0]} if taken.learning_rates else {}
        model, settings = model or taken.model, given | rate | settings
        dtype = taken.dtype if dtype == "auto" else dtype
    if model is None:
        raise InputError("Give the --model to train, or a --recipe that names one.")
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
    if corpus is None:
        if categories_file is not None:
            raise InputError(
                "To train on your own categories, run `build corpora` with them and pass --data."
            )
        rules = rules or default_rules()
        usual = min(EDITIONS[rules.name].category_counts[0], len(rules))
        size = usual if categories is None else categories, DEFAULT_DOCS if docs is None else docs
        chosen = _CorpusLoader(data, rules, data_seed or 0, training.practice).load(*size, layout, wording)
        name = _run_name(*size, seed, *rules.name_entry().values())
    else:
        if (docs, layout, wording) != (None, None, None):
            raise InputError(
                "A corpus is trained on as it is. Leave out the docs, the layout and the wording."
            )
        if training.practice:
            raise InputError("A corpus is trained on as it is. Set practice to 0.")
        if rules is None and categories is None and conditions:
            raise InputError(
                "The conditions have no effect: a corpus with no rules is scored on perplexity alone. Give "
                "its --categories-file and --categories, or leave them out."
            )
        if rules and rules.origin == PUBLISHED and data_seed is not None:
            raise InputError(f"{categories_file} fixes every rule and split, so the data seed has no effect.")
        chosen, name = _users_corpus(corpus, rules, categories, data_seed or 0), f"corpus_s{seed}"
    chosen = _without(chosen, leave_out, mask)

    require("train")
    from routebench_dataset.models.hf.pretrained import choose_device, choose_dtype

    base = BaseModelSpec(str(model), str(choose_dtype(dtype, choose_device(device))).removeprefix("torch."))
    run = LoraExperiment(base, chosen, training, scoring, seed, runtime, allowed_risks(allow)).plan(name)
    folder = Path("runs", name) if out is None else Path(out)
    try:
        return {**cast(LoraResult, complete(run, folder)), "folder": str(folder)}
    finally:
        release_base()


def _lora_recipe(recipe: StrPath) -> LoraRecipe:
    values = read_toml(recipe_path(recipe))
    if values.get("kind", "lora") != "lora":
        raise InputError(f"{recipe} is not a recipe for adapters. Run it with `routebench sweep`.")
    return validate(LoraRecipe, values, str(recipe))


def _run_name(categories: int, docs: int, seed: int, *labels: str) -> str:
    return "_".join([f"c{categories}_d{docs}", *labels, f"s{seed}"])


class _CorpusLoader:
    """Loads cells of the Cedar/Birch corpus. A document that is in several is held, and pickled, once."""

    def __init__(self, data: StrPath | None, rules: RuleSet, seed: int, practice: int) -> None:
        self.data, self.rules, self.seed, self.practice = data, rules, seed, practice
        self.seen: dict[tuple[str, str], PlainDocument] = {}

    def load(self, categories: int, docs: int, layout: str | None, wording: str | None) -> TrainingCorpus:
        corpus = load_corpus(
            self.data,
            categories=categories,
            docs=docs,
            seed=self.seed,
            layout=layout,
            wording=wording,
            rule_set=self.rules.name,
        )
        rows = corpus.rows + practice_documents(self.rules, self.practice, docs, corpus.seed)
        return TrainingCorpus(
            [self.seen.setdefault((row["id"], row["text"]), row) for row in rows],
            {"categories": categories, "docs": docs, "layout": corpus.layout, "wording": corpus.wording},
            TrainingRules(
                self.rules, categories, DocumentSettings(corpus.seed, corpus.layout, corpus.wording)
            ),
            corpus.seed,
        )


def _users_corpus(
    source: StrPath, rules: RuleSet | None, categories: int | None, seed: int
) -> TrainingCorpus:
    if (rules is None) != (categories is None):
        raise InputError(
            "To score a corpus, give both --categories-file and the --categories that it teaches."
        )
    trained = None
    if rules and categories is not None:
        trained = TrainingRules(rules, len(rules.first(categories)), DocumentSettings(seed))
    return TrainingCorpus(
        read_corpus(source), {"corpus": public_name(source), "categories": categories}, trained
    )


def _without(
    corpus: TrainingCorpus, leave_out: Sequence[str] | StrPath, mask: Sequence[str] | StrPath
) -> TrainingCorpus:
    left_out = _named_documents(leave_out, corpus.documents, "leave out")
    documents = [document for document in corpus.documents if document["id"] not in left_out]
    masked = _named_documents(mask, documents, "mask")
    return replace(corpus, documents=documents, masked=frozenset(masked), left_out=frozenset(left_out))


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
