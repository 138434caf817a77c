"""`routebench build`: write the datasets as Parquet folders."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from routebench_dataset.episodes import CONFIGS
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.results.build import (
    BuildResult,
    BuiltPart,
)
from routebench_dataset.workflows.build_corpora import build_corpora, plan_corpora
from routebench_dataset.workflows.build_episodes import build_episodes, plan_episodes
from routebench_dataset.workflows.build_paraphrases import build_paraphrases, plan_paraphrases


class Part(NamedTuple):
    plan: Callable[..., object]
    """Refuses what `build` would refuse, and writes nothing."""
    build: Callable[..., BuiltPart]


PARTS = {
    "episodes": Part(plan_episodes, build_episodes),
    "paraphrases": Part(plan_paraphrases, build_paraphrases),
    "corpora": Part(plan_corpora, build_corpora),
}


def build(
    what: str | None = None, out: StrPath = ".", *, configs: Sequence[str] | None = None, **options: Any
) -> BuildResult:
    """Write the datasets as Parquet folders. Every part is checked before any is written.

    Args:
        what: episodes, paraphrases or corpora. By default all three, or those that have the configs named.
        out: The folder that gets a subfolder for each dataset.
        configs: Build only these configs, and leave a folder's others as they are. By default, all.
        **options: The arguments of `build_episodes`, `build_paraphrases` and `build_corpora`, such as `seed`,
            `rows`, `categories_file` and `overwrite`. Each goes to the parts that take it.

    Returns:
        What was written, by the name of each dataset.

    Raises:
        InputError: An option applies to none of the parts, or one of the parts refuses its arguments.
    """
    options = {name: value for name, value in options.items() if value is not None}
    chosen = _choose_parts(what, [configs] if isinstance(configs, str) else list(configs or ()))
    if what != "paraphrases" and (options.get("dry_run") or options.get("writer", "frames") != "frames"):
        raise InputError("--writer and --dry-run belong to `routebench build paraphrases`.")
    check_whole("The number of workers", options.get("workers", 1), 1)
    # `workers` never changes a result, so it is welcome where it has no effect.
    known = {"workers", *(name for part in chosen for name in signature(PARTS[part].build).parameters)}
    if unused := sorted(options.keys() - known):
        raise InputError(f"{unused[0]} does not apply to {' or '.join(chosen)}. Leave it out.")

    arguments = {part: _arguments(PARTS[part].build, options | {"configs": chosen[part]}) for part in chosen}
    for part in chosen:
        PARTS[part].plan(out, **_arguments(PARTS[part].plan, arguments[part]))
    built = [PARTS[part].build(out, **arguments[part]) for part in chosen]
    return {
        **Format.BUILD.tag,
        "out": str(Path(out)),
        "datasets": {result["name"]: result for result in built},
    }


def _arguments(step: Callable[..., object], options: Mapping[str, object]) -> dict[str, object]:
    """Each keyword argument of `step`: from `options`, or else its default."""
    keywords = (one for one in signature(step).parameters.values() if one.kind is one.KEYWORD_ONLY)
    return {one.name: options.get(one.name, one.default) for one in keywords}


def _choose_parts(what: str | None, configs: list[str]) -> dict[str, list[str] | None]:
    if what is not None:
        check_choice("part to build", what, PARTS)
        if what == "paraphrases" and configs:
            raise InputError("A paraphrase bank has one config. Leave out --config.")
        return {what: configs or None}
    if not configs:
        return dict.fromkeys(PARTS)
    corpora = [name for name in configs if name not in CONFIGS and name.startswith(("c", "q"))]
    episodes = [name for name in configs if name not in corpora]
    return {part: names for part, names in (("episodes", episodes), ("corpora", corpora)) if names}
