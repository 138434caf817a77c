"""`routebench build`: write the datasets as Parquet folders."""

from collections.abc import Callable, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from routebench_dataset.episodes import CONFIGS
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.workflows.build_corpora import build_corpora, plan_corpora
from routebench_dataset.workflows.build_episodes import build_episodes, plan_episodes
from routebench_dataset.workflows.build_paraphrases import build_paraphrases, plan_paraphrases

Step = Callable[..., Any]

# For each part: what checks its arguments, and what builds it.
PARTS: dict[str, tuple[Step, Step]] = {
    "episodes": (plan_episodes, build_episodes),
    "paraphrases": (plan_paraphrases, build_paraphrases),
    "corpora": (plan_corpora, build_corpora),
}


def build(
    what: str | None = None, out: StrPath = ".", *, configs: Sequence[str] | None = None, **options: Any
) -> dict[str, Any]:
    """Build `episodes`, `paraphrases` or `corpora` under `out`; by default all three, or those of `configs`.

    `options` are the arguments of `build_episodes`, `build_paraphrases` and `build_corpora`, such as `seed`,
    `rows` and `categories_file`. Every part is checked before any is written.
    """
    options = {name: value for name, value in options.items() if value is not None}
    chosen = _choose_parts(what, [configs] if isinstance(configs, str) else list(configs or ()))
    if what != "paraphrases" and (options.get("dry_run") or options.get("writer", "frames") != "frames"):
        raise InputError("--writer and --dry-run belong to `routebench build paraphrases`.")
    # `workers` never changes a result, so it is welcome where it has no effect.
    known = {"workers", *(name for part in chosen for name in signature(PARTS[part][1]).parameters)}
    if unused := sorted(options.keys() - known):
        raise InputError(f"{unused[0]} does not apply to {' or '.join(chosen)}. Leave it out.")

    def call(step: Step, part: str) -> Any:
        arguments = options | {"configs": chosen[part]}
        return step(out, **{name: arguments[name] for name in arguments.keys() & signature(step).parameters})

    for part in chosen:
        call(PARTS[part][0], part)
    built = [call(PARTS[part][1], part) for part in chosen]
    return {"out": str(Path(out)), "datasets": {result["name"]: result for result in built}}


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
