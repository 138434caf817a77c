"""`routebench train lora`: plan one run, and do it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from routebench_dataset.errors import InputError, allowed_risks, check_choice, check_integer, require
from routebench_dataset.files import StrPath, read_toml, validate
from routebench_dataset.rules import DEFAULT_CONDITIONS, default_rules
from routebench_dataset.rules.category import PUBLISHED
from routebench_dataset.rules.configs import EDITIONS
from routebench_dataset.rules.load import (
    choose_rules,
)
from routebench_dataset.training.lora.base import BaseModelSpec, release_base
from routebench_dataset.training.lora.corpus import CorpusLoader, users_corpus, without_documents
from routebench_dataset.training.lora.recipe import LoraRecipe, run_name
from routebench_dataset.training.lora.run import (
    LoraExperiment,
)
from routebench_dataset.training.lora.settings import LoraSettings, ScoringSettings
from routebench_dataset.training.results import LoraResult
from routebench_dataset.training.run import complete, recipe_path
from routebench_dataset.training.runtime import LoraRuntime

DEFAULT_DOCS = 10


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
        recipe: Take the model, the dtype, the rule set and the training settings from this recipe, such as
            pythia, and the size too if it has only one. Those that are given here win.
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
    check_integer("The seed", seed, 0)
    check_integer("The data seed", data_seed or 0, 0)
    taken = None if recipe is None else _lora_recipe(recipe)
    if taken and corpus is None:
        rule_set = taken.rule_set if rule_set is None else rule_set
        if len(taken.categories) == len(taken.docs) == 1:
            categories = taken.categories[0] if categories is None else categories
            docs = taken.docs[0] if docs is None else docs
    rules = choose_rules(data, categories_file, data_seed, None, rule_set)
    taught = rules or default_rules()
    count = min(EDITIONS[taught.name].category_counts[0], len(taught)) if categories is None else categories
    if taken:
        model, dtype = model or taken.bases[0], taken.dtype if dtype == "auto" else dtype
        settings = _over_recipe(settings, taken, count)
    if model is None:
        raise InputError("Give the --model to train, or a --recipe that names one.")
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
    if corpus is None:
        if categories_file is not None:
            raise InputError(
                "To train on your own categories, run `build corpora` with them and pass --data."
            )
        size = count, DEFAULT_DOCS if docs is None else docs
        chosen = CorpusLoader(data, taught, data_seed or 0, training.practice).load(*size, layout, wording)
        name = run_name(*size, seed, *taught.name_entry().values())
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
        chosen, name = users_corpus(corpus, rules, categories, data_seed or 0), f"corpus_s{seed}"
    chosen = without_documents(chosen, leave_out, mask)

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


def _over_recipe(settings: dict[str, Any], recipe: LoraRecipe, categories: int) -> dict[str, Any]:
    taken = recipe.training.model_dump(exclude_unset=True) | recipe.runtime.model_dump(exclude_unset=True)
    if settings.keys() & {"steps", "epochs"}:  # either replaces both
        taken |= {"steps": None, "epochs": None}
    rate = {"learning_rate": recipe.learning_rates[0]} if recipe.learning_rates else {}
    return taken | recipe.tuned(categories) | rate | settings
