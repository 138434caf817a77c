"""`routebench eval episodes`: does the model route between solvers?"""

from typing import Any, Unpack

from routebench_dataset.data.load_episodes import check_stored_seed, load_episodes, suite_splits
from routebench_dataset.episodes import CONFIGS
from routebench_dataset.episodes.scale import at_tiny_scale, is_tiny
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.evaluation.ask_episodes import ask_episodes
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.models.base import ContextError, Regressor
from routebench_dataset.models.load import ModelOptions, load_model
from routebench_dataset.results.routing import EpisodesResult
from routebench_dataset.scoring.routing import score_suite


def evaluate_episodes(
    model: Any,
    *,
    config: str | None = None,
    split: str = "test",
    suite: bool = False,
    limit: int | None = None,
    extra_queries: bool = False,
    data: StrPath | None = None,
    seed: int = 0,
    save: StrPath | None = None,
    **options: Unpack[ModelOptions],
) -> EpisodesResult:
    """Ask a model RouteBench episodes, and score it with the `routing` metric.

    Args:
        model: A folder or Hub id of a model or an adapter, builtin:NAME, anthropic:MODEL or
            python:MODULE:FUNCTION. In Python, also a loaded model, a `Model`, a function of a prompt, a
            scikit-learn estimator, or a batched function `f(support_x, support_y, query_x)`.
        config: The RouteBench config. By default, the model's own, or `pairwise`.
        split: `test`, `validation` or `test_ood`.
        suite: Also ask the shifted and paired splits.
        limit: Ask at most this many rows of each split.
        extra_queries: Ask a language model the 16 further queries too. A model that reads numbers always
            answers them.
        data: The folder that `build` wrote, or a Hub namespace. By default, the rows are made as needed.
        seed: The seed of the rows that are made. The rows in `data` have their own.
        save: Keep every answer in this JSON Lines file, and resume from it.
        **options: How to load the model, such as `adapter` and `device`: see `models.load.ModelOptions`.

    Returns:
        The `routing` metric's result, with a description of the `model`.

    Raises:
        InputError: The model cannot be loaded, a prompt does not fit its context, the config has no such
            split, an option has no effect, or `save` holds the answers of another model.
    """
    if config is not None:
        check_choice("config", config, CONFIGS)
    if suite and split != "test":
        raise InputError("The suite has its own splits. Give the suite or a split, not both.")
    if extra_queries and split == "train":
        raise InputError("extra_queries has no effect: the rows of `train` have no further queries.")
    asked = load_model(model, **options)
    config = config or (asked.default_config if isinstance(asked, Regressor) else "pairwise")
    names = suite_splits(config, data) if suite else [(config, split)]
    if suite and len(names) == 1:
        raise InputError(f"suite has no effect: {config} has no shifted or paired splits. Leave it out.")
    check_stored_seed(config, data, seed)
    splits = [load_episodes(*name, data, limit, seed) for name in names]
    further = split != "train" and (extra_queries or isinstance(asked, Regressor))

    episodes = [row for rows in splits for row in rows.to_list()]
    if isinstance(asked, Regressor):
        asked.check_rows(episodes)
    description = dict(asked.description)
    try:
        answers = ask_episodes(asked, episodes, further, save, description, options.get("allow") or ())
    except ContextError as error:
        mend = (
            "Use a model with a longer context"
            if is_tiny(config)
            else f"Try --config {at_tiny_scale(config)}"
        )
        raise ContextError(f"{error} {mend}: the `_tiny` configs have the shortest prompts.") from None
    answered = []
    for rows in splits:
        lines = [answers[name] for name in rows["id"]]
        extras = [line["extra_predictions"] for line in lines] if further else None
        answered.append(([line["prediction"] for line in lines], rows, extras))
    return {**score_suite(answered, unparseable="count"), **Format.EPISODES.tag, "model": description}
