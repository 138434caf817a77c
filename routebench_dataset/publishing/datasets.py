"""`routebench build` and `routebench verify`, for either benchmark."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import signature
from pathlib import Path
from typing import Any, NamedTuple

from routebench_dataset.episodes import CONFIGS
from routebench_dataset.episodes.build import build_episodes, plan_episodes
from routebench_dataset.episodes.splits import NAME as EPISODES
from routebench_dataset.episodes.verify import verify_episodes
from routebench_dataset.errors import InputError, check_choice, check_integer
from routebench_dataset.files import StrPath
from routebench_dataset.formats import FINAL_MODEL, RESULT_FILE, RUN_FILE, Format
from routebench_dataset.release import check_files, read_manifest
from routebench_dataset.release.manifest import MANIFEST
from routebench_dataset.release.results import BuildResult, BuiltPart, Check, VerifiedFolder, VerifyResult
from routebench_dataset.release.write import DATA_FILES, finish_build
from routebench_dataset.rules.build import build_corpora, plan_corpora
from routebench_dataset.rules.build_bank import build_paraphrases, plan_paraphrases
from routebench_dataset.rules.category import DECOYS, TABLE
from routebench_dataset.rules.configs import EDITIONS
from routebench_dataset.rules.verify import verify_corpora, verify_paraphrases

GUARANTEES = {
    EPISODES: verify_episodes,
    **{edition.corpora: verify_corpora for edition in EDITIONS.values()},
    **{edition.paraphrases: verify_paraphrases for edition in EDITIONS.values() if edition.paraphrases},
}
SIGNS_OF_A_RUN = ({RUN_FILE, MANIFEST}, {RUN_FILE, RESULT_FILE}, {RESULT_FILE, FINAL_MODEL})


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
    if what is None and options.get("rule_set") in (TABLE, DECOYS):  # these state no rule
        chosen.pop("paraphrases", None)
    if what != "paraphrases" and (options.get("dry_run") or options.get("writer", "frames") != "frames"):
        raise InputError("--writer and --dry-run belong to `routebench build paraphrases`.")
    check_integer("The number of workers", options.get("workers", 1), 1)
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


def verify(folder: StrPath) -> VerifyResult:
    """Check checksums, schema and the benchmark's guarantees.

    Args:
        folder: A dataset or a run, or the folder that holds several.

    Returns:
        The `checks`, and whether all of them `passed`. For several, `parts` has each one's result.

    Raises:
        InputError: The folder holds nothing of ours, or something that this release cannot check. A check
            that fails raises nothing.
    """
    path = Path(folder)
    if not path.is_dir():
        raise InputError(f"There is no folder {folder}.")
    verified = verify_folder(path) if (path / MANIFEST).exists() else _verify_each(path)
    return {**Format.VERIFY.tag, **verified}


def verify_folder(folder: Path) -> VerifiedFolder:
    """Check one folder against its manifest and, if it is a dataset, against its guarantees."""
    finish_build(folder)
    manifest = read_manifest(folder)
    checks = check_files(folder, manifest)
    verified = VerifiedFolder(
        passed=_all_passed(checks), folder=str(folder), name=manifest.name, checks=checks
    )
    if not verified["passed"] or manifest.kind != "dataset" or manifest.name not in GUARANTEES:
        return verified
    findings = GUARANTEES[manifest.name](folder, manifest)
    return {
        **verified,
        **findings,
        "passed": _all_passed(findings["checks"]),
        "checks": checks + findings["checks"],
    }


def _all_passed(checks: Iterable[Check]) -> bool:
    return all(check["passed"] for check in checks)


def _verify_each(folder: Path) -> VerifiedFolder:
    parts = {part.name: _verify_part(part) for part in sorted(folder.glob("[!.]*/")) if _looks_ours(part)}
    if not parts:
        raise InputError(f"{folder} has no {MANIFEST}, and holds no dataset or run that routebench wrote.")
    checks = [
        check | {"name": f"{name}: {check['name']}"} for name in parts for check in parts[name]["checks"]
    ]
    return {"passed": _all_passed(checks), "folder": str(folder), "checks": checks, "parts": parts}


def _looks_ours(folder: Path) -> bool:
    """Whether it is a dataset or a finished run, by more than one sign: any one file may be the lost one."""
    names = {path.name for path in folder.glob("*")}
    dataset = any(folder.glob(DATA_FILES)) or (folder.name in GUARANTEES and MANIFEST in names)
    return dataset or any(signs <= names for signs in SIGNS_OF_A_RUN)


def _verify_part(folder: Path) -> VerifiedFolder:
    finish_build(folder)
    if (folder / MANIFEST).exists():
        return verify_folder(folder)
    lost = Check(name="manifest", passed=False, detail=f"{MANIFEST} is missing, so nothing can be checked")
    return {"passed": False, "folder": str(folder), "checks": [lost]}
