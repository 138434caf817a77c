"""A short `train lora` on two cores: alone, and beside two busy processes. Linux only.

python benchmarks/busy_machine.py [--model NAME] [--steps N] [--stock]
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

MOST_SLOWDOWN = 3
CORES = 2
STOCK_SPINNING = {"GOMP_SPINCOUNT": "300000"}  # libgomp's default


@contextmanager
def busy_processes() -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(CORES)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def seconds(model: str, steps: int, variables: dict[str, str]) -> float:
    """The whole command, with none of this shell's thread settings."""
    threads = ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(threads)}
    with TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "routebench_dataset",
            "train",
            "lora",
            "--model",
            model,
            "--out",
            out,
        ]
        command += f"--categories 4 --docs 10 --batch-size 4 --steps {steps} --device cpu".split()
        start = time.perf_counter()
        subprocess.run(command, env=inherited | variables, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="builtin:pocket")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--stock", action="store_true", help="also time torch's own spinning, which is slow")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])  # the children inherit it

    def slowdown(label: str, variables: dict[str, str]) -> float:
        alone = seconds(arguments.model, arguments.steps, variables)
        with busy_processes():
            busy = seconds(arguments.model, arguments.steps, variables)
        print(
            f"{label}: {alone:.1f} s alone, {busy:.1f} s on a busy machine: {busy / alone:.1f}×", flush=True
        )
        return busy / alone

    ours = slowdown(f"Ours (at most {MOST_SLOWDOWN}×)", {})
    if arguments.stock:
        slowdown("With torch's own spinning", STOCK_SPINNING)
    sys.exit(ours > MOST_SLOWDOWN)


if __name__ == "__main__":
    main()
