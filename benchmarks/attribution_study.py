"""Every attribution method on a default and a crossed pocket run. It needs bergson's environment.

python -m benchmarks.attribution_study [--workers N]

The runs, their retrainings and the scores go in runs/attribution, which `routebench report` reads, and the
metrics in a digest. The same command resumes.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from benchmarks.digests import ATTRIBUTION_COLUMNS, DOCS, write_digest
from examples import bergson_methods
from routebench_dataset import attribute, evaluate_attribution, retrain, train_lora
from routebench_dataset.attribution.methods import METHODS
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.files import read_toml

OUT = Path("runs", "attribution")
SETTINGS = DOCS.parent / "train" / "attribution.toml"
SIZES = {"default": {"categories": 25, "docs": 5}, "crossed": {"categories": 24, "docs": 5}}
SUBSETS, KEEP, SHUFFLES = 100, 0.25, 2


def study(rule_set: str, workers: int | None) -> dict[str, Any]:
    run, scores = OUT / rule_set, OUT / f"{rule_set}-scores"
    training: dict[str, Any] = SIZES[rule_set] | read_toml(SETTINGS)
    train_lora("builtin:pocket", run, rule_set=rule_set, conditions=["direct"], **training)
    retrain(run, SUBSETS, keep=KEEP, shuffles=SHUFFLES, workers=workers)
    effects = retrain(run, by_category=True, shuffles=SHUFFLES, workers=workers)["effects"]

    files = []
    for method in METHODS:
        files.append(scores / f"{method}.npz")
        if not files[-1].exists():
            attribute(run, method, files[-1])
    for method in bergson_methods.METHODS:
        files.append(scores / f"bergson-{method}.npz")
        if not files[-1].exists():
            bergson_methods.write_bergson_scores(open_run(run), method, scores)

    results = [evaluate_attribution(file, run=run) for file in files]
    for file, result in zip(files, results, strict=True):
        file.with_suffix(".json").write_text(json.dumps(result), encoding="utf-8")
    return {"rule_set": rule_set, **digest(results), "effects": effects}


def digest(results: list[Any]) -> dict[str, Any]:
    def metrics(scores: Any) -> dict[str, float]:
        return {name: round(scores[name], 4) for name in ATTRIBUTION_COLUMNS}

    first = results[0]
    rows = {result["method"]: metrics(result) for result in results}
    rows["The category's documents"] = metrics(first["baselines"]["own_documents"])
    rows["Ceiling"] = {"lds": round(first["ceiling"], 4)}
    rows["Ceiling of the mean"] = {"lds": round(first["ceiling_of_mean"], 4)}
    counts = {name: first[name] for name in ("queries", "queries_right")}
    return {"key": first["run"]["key"], **counts, "rows": rows}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, help="processes that retrain")
    workers = parser.parse_args().workers
    write_digest("attribution", [study(rule_set, workers) for rule_set in SIZES])
