"""Run the commands behind docs/results.md, cheapest first. Use an idle machine, since some are timed.

python -m benchmarks.remeasure [NAME]... [--max-minutes N] [--list]

What each prints goes to runs/remeasure/NAME.txt. The exit status is 1 if any fails or misses its target.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
OUT = ROOT / "runs" / "remeasure"
SCRIPTS = "python ../../benchmarks"
ONE_THREAD = f"OMP_NUM_THREADS=1 {SCRIPTS}"
SMOLLM, INSTRUCT = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-360M-Instruct"
BAYESIAN_RIDGE = (
    "from sklearn.linear_model import BayesianRidge; from routebench_dataset import evaluate_episodes; "
    "import json; print(json.dumps(evaluate_episodes(BayesianRidge())))"
)


class Measurement(NamedTuple):
    minutes: float
    """Roughly, on two cores."""
    commands: list[str]


def _each(command: str, *values: object) -> list[str]:
    return [command.format(value) for value in values]


MEASUREMENTS = {
    "shortcuts": Measurement(
        0.5,
        [
            *_each("routebench build corpora --rule-set {} --out corpora", "default", "crossed"),
            "routebench verify corpora --json",
        ],
    ),
    "build-corpora": Measurement(0.5, [f"{ONE_THREAD}/build_corpora.py"]),
    "solvers": Measurement(0.5, [f"{ONE_THREAD}/solvers.py"]),
    "tiny": Measurement(
        1.5,
        [
            f"routebench eval episodes builtin:tiny --config {config} --seed {seed}"
            for config in ("pairwise_tiny", "four_way_tiny")
            for seed in range(5)
        ],
    ),
    "examples": Measurement(
        1,
        [
            f"python -c '{BAYESIAN_RIDGE}'",
            "routebench build corpora --config c8_d10",
            "routebench build episodes --config pairwise_tiny",
            *_each("python ../../examples/{}.py", "sft_trainer", "data_loader"),
        ],
    ),
    "lora-training": Measurement(1.5, [f"{SCRIPTS}/lora_training.py"]),
    "dense-loop": Measurement(1.5, [f"{ONE_THREAD}/dense_loop.py"]),
    "look-inside": Measurement(1.5, [f"{SCRIPTS}/look_inside.py"]),
    "sparse-gap": Measurement(0.5, ["python -m benchmarks.sparse_gap"]),
    "own-network": Measurement(1.5, ["python ../../examples/look_inside.py"]),
    "learned-patch": Measurement(10, ["python -m benchmarks.learned_patch"]),
    "dense-step": Measurement(0.5, [f"{ONE_THREAD}/dense_step.py"]),
    "paper-memory": Measurement(1, ["python -m benchmarks.paper_memory"]),
    "pocket-crossed": Measurement(3, ["python -m benchmarks.pocket_sweep pocket-crossed"]),
    "dense-laptop": Measurement(25, ["routebench sweep --recipe dense-laptop"]),
    "pocket-seeds": Measurement(2, [f"{SCRIPTS}/pocket_seeds.py"]),
    "margins": Measurement(
        2, ["routebench build episodes --out episodes", "routebench verify episodes/routebench --json"]
    ),
    "dense-sizes": Measurement(2, [f"{SCRIPTS}/dense_sizes.py"]),
    "build-episodes": Measurement(2.5, [f"{ONE_THREAD}/build_episodes.py"]),
    "demo": Measurement(3, ["routebench demo --out $(mktemp -d demo-XXXX)"]),
    "busy-machine": Measurement(3, [f"{SCRIPTS}/busy_machine.py --stock"]),
    "scoring": Measurement(3, [f"{SCRIPTS}/scoring.py"]),
    "baselines": Measurement(
        5, _each("routebench baselines --config {}", "pairwise", "four_way", "pairwise_tiny", "four_way_tiny")
    ),
    "pocket-ablations": Measurement(3, ["python -m benchmarks.pocket_sweep pocket-ablations"]),
    "smoke-sweep": Measurement(6, ["python -m benchmarks.smoke_sweep"]),
    "context": Measurement(6, ["python -m benchmarks.context --cpu-time"]),
    "untaught": Measurement(7, _each("routebench eval rules {} --categories 10", SMOLLM, INSTRUCT, "gpt2")),
    "in-context": Measurement(
        7,
        [
            f"routebench eval rules {model} --categories 5 --condition direct --context {options}"
            for model in (SMOLLM, INSTRUCT)
            for options in ("own", "own --no-rule-line", "all --context-docs 1")
        ],
    ),
    "pocket-model": Measurement(7, ["routebench train pocket --out $(mktemp -d pocket-XXXX)"]),
    "pocket": Measurement(14, ["python -m benchmarks.pocket_sweep pocket"]),
    "laptop": Measurement(
        45, ["routebench sweep --recipe laptop --workers 2 --out $(mktemp -d laptop-XXXX)"]
    ),
}


def measure(name: str) -> bool:
    """Whether all of a measurement's commands passed. They run in `OUT`, with this Python's programs."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "COLUMNS": "160"}
    passed = True
    with (OUT / f"{name}.txt").open("w", encoding="utf-8") as log:
        for command in MEASUREMENTS[name].commands:
            print(f"$ {command}", file=log, flush=True)
            start = time.monotonic()
            ended = subprocess.run(command, shell=True, cwd=OUT, env=environment, stdout=log)
            print(f"Status {ended.returncode} after {time.monotonic() - start:.0f} s\n", file=log, flush=True)
            passed &= ended.returncode == 0
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")
    parser.add_argument(
        "--max-minutes", type=float, default=float("inf"), help="leave out any that is longer"
    )
    parser.add_argument("--list", action="store_true", help="print the commands, and run nothing")
    options = parser.parse_args()
    if unknown := set(options.names) - MEASUREMENTS.keys():
        parser.error(f"There is no {min(unknown)}. Choose from {', '.join(MEASUREMENTS)}.")
    names = sorted(options.names or MEASUREMENTS, key=lambda name: MEASUREMENTS[name].minutes)
    failed = []
    for name in (name for name in names if MEASUREMENTS[name].minutes <= options.max_minutes):
        minutes, commands = MEASUREMENTS[name]
        print(f"{name} (about {minutes:g} min)", *commands, sep="\n  ", flush=True)
        if not options.list:
            OUT.mkdir(parents=True, exist_ok=True)
            failed += [] if measure(name) else [name]
    if failed:
        print(f"Failed, or missed a target: {', '.join(failed)}. See {OUT}.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
