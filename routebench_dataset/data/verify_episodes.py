"""Does a `routebench` folder keep the benchmark's promises?

The stored rows are checked against the generator. The promises are then tested on a large fresh sample from
that generator with the manifest's settings, so they do not depend on how many rows were built.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from routebench_dataset.episodes import CONFIGS, Settings, Stream, parse_prompt, settings_for
from routebench_dataset.episodes.configs import SHOTS
from routebench_dataset.episodes.draw import EXTRA_QUERIES
from routebench_dataset.episodes.scale import at_paper_scale
from routebench_dataset.episodes.splits import DATA_VERSION, Split
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, validate
from routebench_dataset.progress import progress
from routebench_dataset.release import Manifest
from routebench_dataset.results.routing import ContrastClaims
from routebench_dataset.results.verify import Check, Findings
from routebench_dataset.scoring.routing_claims import measure_claims

# Episodes a regime. Small episodes are cheap and their figures noisier, so they get more.
SAMPLE, SMALL_SAMPLE = 5_000, 20_000
SMALL_SUPPORT = 128  # numbers
SHOTS_SAMPLE = 500
STORED_ROWS = 96
MIN_DEFAULT_MARGIN = 10
MAX_AUC = 0.55
CUES = {"template": "the template", "x": "x alone", "y_scale": "the scale of y"}


def verify_episodes(folder: StrPath, manifest: Manifest) -> Findings:
    """The checks, and under `claims` their measurements. `shots` is measured but promises nothing."""
    faults: dict[str, list[str]] = {"rows": [], "prompts": []}
    laws: dict[Settings, list[str]] = {}  # configs that draw from the same law share one sample
    for name, record in manifest.configs.items():
        check_choice("config", name, CONFIGS)
        if record.data_version != DATA_VERSION:
            raise InputError(
                f"{name} is data version {record.data_version}, and this routebench makes {DATA_VERSION}. "
                "Verify it with the release that built it, or build it again."
            )
        settings = validate(Settings, record.parameters.get("settings", {}), f"The manifest's {name}")
        for split, stored in record.splits.items():
            for kind, fault in _faults(Path(folder, stored.path), Split(name, split, record.seed, settings)):
                faults[kind].append(f"{name}/{split}: {fault}")
        if at_paper_scale(name) == "four_way":
            settings = settings.model_copy(update={"contrasts": CONFIGS[name].contrasts})
        laws.setdefault(settings, []).append(name)

    first = f"the first rows of each split (up to {STORED_ROWS})"
    checks = [
        _check("rows", not faults["rows"], "; ".join(faults["rows"]) or f"{first} are the generator's"),
        _check(
            "prompts", not faults["prompts"], "; ".join(faults["prompts"]) or f"{first} parse back exactly"
        ),
    ]
    claims = {}
    with progress("verify", len(laws), " samples") as bar:
        for settings, names in laws.items():
            name, seed = names[0], manifest.configs[names[0]].seed
            small = settings.shots * settings.dimensions <= SMALL_SUPPORT
            claims[name] = _measure(settings, seed, SMALL_SAMPLE if small else SAMPLE)
            is_default = settings.model_dump(exclude={"contrasts"}) == settings_for(name).model_dump(
                exclude={"contrasts"}
            )
            promised = {*Settings().contrasts, "four_way"} if is_default else set()
            checks += _claim_checks(name, claims[name], promised)
            for name in (name for name in names if at_paper_scale(name) == "shots"):
                for shots in SHOTS:
                    changed = settings.model_copy(update={"shots": shots})
                    claims[f"{name}/shots={shots}"] = _measure(changed, seed, SHOTS_SAMPLE)
            bar.update(1)
    return {"checks": checks, "claims": claims}


def _measure(settings: Settings, seed: int, episodes: int) -> dict[str, ContrastClaims]:
    return measure_claims(Stream("pairwise", seed, settings, queries=1 + EXTRA_QUERIES), episodes)


def _claim_checks(config: str, claims: dict[str, ContrastClaims], promised: set[str]) -> Iterator[Check]:
    """A route's whole interval must lead: by 10% in the `promised` contrasts, and at all in the others."""
    for contrast, measured in claims.items():
        least = MIN_DEFAULT_MARGIN if contrast in promised else 0
        for regime, figures in measured["regimes"].items():
            interval, name = figures["intervals"]["margin"], f"{config}: {figures['route']} wins on {regime}"
            if interval is None:
                yield _check(name, False, "no margin: the target is constant, or the route is exact")
                continue
            low, high = interval
            detail = f"margin {figures['margin']:.1f}% ({low:.1f} to {high:.1f}); needs over {least}%"
            yield _check(name, low > least, detail)
    for cue, words in CUES.items():
        auc, contrast = max((measured["auc"][cue], contrast) for contrast, measured in claims.items())
        detail = f"AUC at most {auc:.3f} ({contrast}); needs under {MAX_AUC}"
        yield _check(f"{config}: {words} does not predict the regime", auc < MAX_AUC, detail)


def _faults(path: Path, split: Split) -> Iterator[tuple[str, str]]:
    try:
        with pq.ParquetFile(path) as file:
            stored = next(file.iter_batches(STORED_ROWS)).select(split.schema.names).to_pylist()
    except (OSError, KeyError, StopIteration, pa.ArrowException):
        yield from ((kind, "cannot be read") for kind in ("rows", "prompts"))
        return
    for row, fresh in zip(stored, split.table(len(stored)).to_pylist(), strict=True):
        if differing := [column for column in fresh if not _same(row[column], fresh[column])]:
            yield "rows", f"{fresh['id']} differs from the generator's in {', '.join(differing)}"
            break
    if wrong := [row["id"] for row in stored if not _parses_back(row)]:
        yield "prompts", f"the prompt of {wrong[0]} does not show its numbers"


def _same(stored: Any, fresh: Any) -> bool:
    if stored == fresh or not (isinstance(fresh, dict) and isinstance(stored, dict)):
        return bool(stored == fresh)
    # A user's solver may use BLAS, whose last digits depend on the CPU.
    return stored.keys() == fresh.keys() and all(
        np.shape(stored[name]) == np.shape(answers)
        and np.allclose(np.array(stored[name], dtype=float), answers, rtol=0, atol=1e-6)
        for name, answers in fresh.items()
    )


def _parses_back(row: dict[str, Any]) -> bool:
    try:
        shown = [array.tolist() for array in parse_prompt(row["prompt"] or "")]
    except InputError:
        return False
    return shown == [row["support_x"], row["support_y"], row["query_x"]]


def _check(name: str, passed: bool, detail: str) -> Check:
    return {"name": name, "passed": bool(passed), "detail": detail}
