"""A pocket recipe, pushed to a loopback Hub and loaded back. A digest of its results goes to docs/results.

python -m benchmarks.pocket_sweep pocket|pocket-ablations|pocket-crossed [more flags of `routebench sweep`]
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.load_back import load_back
from tests.hub import Hub, environment

TARGET_MINUTES = {"pocket": 120, "pocket-ablations": 45, "pocket-crossed": 15}
KEPT = ("name", "key", "cell", "seed", "steps", "exposures", "perplexity")


def main(home: str, recipe: str, *flags: str) -> None:
    hub, repo, out, target = Hub(), f"org/{recipe}", Path("runs", recipe), TARGET_MINUTES[recipe]
    os.environ.update(environment(hub.server.url), HF_HOME=home, HF_HUB_DISABLE_PROGRESS_BARS="1")
    command = [
        sys.executable,
        "-m",
        "routebench_dataset",
        "sweep",
        "--recipe",
        recipe,
        "--push",
        repo,
        *flags,
    ]
    start = time.perf_counter()
    subprocess.run(command, check=True)
    minutes = (time.perf_counter() - start) / 60

    results = list(map(json.loads, hub.repos["model", repo].files["sweep_results.jsonl"].splitlines()))
    planned = [run["name"] for run in json.loads((out / "sweep.json").read_bytes())["runs"]]
    results.sort(key=lambda result: planned.index(result["name"]))
    # Imported only now: the libraries behind it read the Hub's address once.
    from benchmarks.pocket_results import digest_path

    lines = [json.dumps(digest(result)) + "\n" for result in results]
    digest_path(recipe).write_text("".join(lines), encoding="utf-8")
    checkpoints = load_back(repo, out, results, "builtin:pocket")
    print(f"Loaded back: {len(results)} adapters and {checkpoints} checkpoints.")
    print(f"{minutes:.1f} minutes to train, score and push whatever {out} lacked (target {target}).")
    sys.exit(minutes > target)


def digest(result: dict[str, Any]) -> dict[str, Any]:
    scores = result["scores"]
    summary = result["summary"] | {"twins": scores["direct"]["twins"]["selectivity"]}
    if "gold_reversed" in scores:  # its selectivity is as high for the taught rule as for the stated one
        summary["gold_reversed_accuracy"] = scores["gold_reversed"]["accuracy"]
    if "rule_set" in result["cell"]:  # on the crossed rules, plain selectivity can rise without the noun
        summary |= {name: scores["direct"][name] for name in ("accuracy", "selectivity_directed")}
    return {key: result[key] for key in KEPT} | {"summary": {k: round(v, 4) for k, v in summary.items()}}


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(folder, *sys.argv[1:])
