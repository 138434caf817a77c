"""The checks that need a GPU, in parts of under ten minutes that need no network.

python -m benchmarks.gpu [PART]... [--rehearse] [--folder FOLDER] [--minutes N] [--set NAME=JSON]...

With no PART, it runs whichever of precision, resume, memory, speed, rows and small have not finished.
Results go to FOLDER/figures.json as they come. It exits with 1 if a part fails or misses a target.
"""

import argparse
import json
import os
import sys
import tomllib
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from packaging.requirements import Requirement

PARTS = ("precision", "resume", "memory", "speed", "rows", "small")
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    # Episodes are drawn in forked processes, each of which should keep to one core.
    "OPENBLAS_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}


def unmet_requirements() -> list[str]:
    """This may run in any Python, since a machine with no network cannot make a .venv."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    unmet = []
    for needed in map(Requirement, project["dependencies"] + project["optional-dependencies"]["train"]):
        try:
            if not needed.specifier.contains(found := version(needed.name), prereleases=True):
                unmet.append(f"{needed} (found {found})")
        except PackageNotFoundError:
            unmet.append(f"{needed} (not installed)")
    return unmet


def setting(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    return name, json.loads(value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="It runs even if it has finished before.")
    parser.add_argument("--rehearse", action="store_true", help="On the CPU, at a tiny size.")
    parser.add_argument("--folder", type=Path, help="By default, runs/gpu or runs/gpu-rehearsal.")
    parser.add_argument(
        "--minutes", type=float, help="How long `speed` plans `rows` to train. By default, 12."
    )
    parser.add_argument("--set", type=setting, action="append", help="A setting of that model, for `speed`.")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}: choose from {', '.join(PARTS)}")
    if (arguments.minutes is not None or arguments.set) and "speed" not in arguments.parts:
        parser.error("--minutes and --set change the plan that `speed` makes, so name that part")
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if unmet := unmet_requirements():
        print(f"Warning: {sys.executable} lacks {'; '.join(unmet)}.", file=sys.stderr, flush=True)

    from routebench_dataset.machine import shorten_spinning

    shorten_spinning()  # before torch is imported
    from benchmarks.gpu import adapters, memory, rows
    from benchmarks.gpu.bench import Bench

    folder = arguments.folder or Path("runs", "gpu-rehearsal" if arguments.rehearse else "gpu")
    bench = Bench(folder, arguments.rehearse)
    work = {
        "precision": adapters.precision,
        "resume": adapters.resume,
        "memory": memory.memory,
        "speed": lambda bench: rows.speed(bench, arguments.minutes, dict(arguments.set or ())),
        "rows": rows.rows,
        "small": rows.small,
    }
    chosen = arguments.parts or [name for name in PARTS if bench.status(name) not in ("passed", "missed")]
    for name in chosen:
        bench.run(name, work[name])
        while bench.status(name) == "paused" and not arguments.parts:
            bench.run(name, work[name])
    print(f"{', '.join(f'{name}: {bench.status(name)}' for name in PARTS)}. The results are in {bench.path}.")
    sys.exit(any(bench.status(name) in ("missed", "failed") for name in arguments.parts or PARTS))


if __name__ == "__main__":
    main()
