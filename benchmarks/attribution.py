"""Our `grad-dot` against bergson's, on one run, in CPU time. It needs bergson's environment.

OMP_NUM_THREADS=1 python -m benchmarks.attribution [--run RUN]

Both go from a saved adapter to the same matrix of scores, and take turns. bergson gets its best batch size,
our settings of malloc, and its texts already tokenized. Then each runs once in a new process.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from examples.bergson_methods import Bergson
from routebench_dataset import load_run, train_lora
from routebench_dataset.attribution.gradients import query_examples, training_rows
from routebench_dataset.attribution.methods import METHODS
from routebench_dataset.attribution.methods.options import MethodOptions
from routebench_dataset.attribution.stored_run import StoredRun, open_run
from routebench_dataset.machine import keep_freed_memory
from routebench_dataset.training.lora.objective import document_losses

TARGET, TOLERANCE, ROUNDS = 3, 1e-4, 3
BATCH_TOKENS = (512, 1024, 2048)  # bergson refuses more than the pocket model's context
BARE_BATCH = 8
TRAINING: dict[str, Any] = {"rank": 16, "alpha": 32, "dropout": 0, "batch_size": 4, "learning_rate": 2.4e-3}
FRESH_BERGSON = """
import sys, pathlib
from examples.bergson_methods import Bergson, open_run
from routebench_dataset.machine import keep_freed_memory
keep_freed_memory()
Bergson(open_run(sys.argv[1]), pathlib.Path(sys.argv[2]), int(sys.argv[3])).dot()
"""


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    with redirect_stdout(io.StringIO()):
        result = work()
    return time.process_time() - start, result


def theirs(run: StoredRun, batch_tokens: int) -> tuple[float, Any]:
    with TemporaryDirectory() as folder:
        return timed(Bergson(run, Path(folder), batch_tokens).dot)


def bare_passes(run: StoredRun) -> float:
    """What any exact method pays: each text forwards and backwards, with no weight's gradient taken."""
    model, tokenizer = load_run(str(run.location))
    model = model.merge_and_unload().requires_grad_(False)
    model.enable_input_require_grads()
    examples = [training_rows(run, run.documents, tokenizer)[0], *query_examples(run, tokenizer)]
    rows = sorted((row for example in examples for row in example), key=lambda row: len(row.tokens))
    losses: Any = (document_losses(model, rows[k : k + BARE_BATCH]) for k in range(0, len(rows), BARE_BATCH))
    return timed(lambda: [loss.sum().backward() for loss in losses])[0]


def in_new_process(*arguments: object) -> float:
    before = os.times()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def race(name: str, scratch: Path) -> bool:
    run = open_run(name)
    print(f"{len(run.queries)} queries × {len(run.documents)} documents", flush=True)
    theirs(run, BATCH_TOKENS[0])  # warm up
    best = min(BATCH_TOKENS, key=lambda tokens: theirs(run, tokens)[0])
    ratios = []
    for _ in range(ROUNDS):
        their_time, their_scores = theirs(run, best)
        our_time, our_scores = timed(lambda: METHODS["grad-dot"].score(run, MethodOptions()))
        ratios.append(their_time / our_time)
        print(f"bergson, {best} tokens a batch: {their_time:.2f} s. Ours: {our_time:.2f} s.", flush=True)
    ratio = statistics.median(ratios)
    difference = np.abs(our_scores - their_scores).max() / np.abs(their_scores).max()
    print(f"Without start-up: {ratio:.2f}× as fast (target {TARGET}×).")
    print(f"The passes through the model alone: {bare_passes(run):.2f} s.")
    print(f"The scores differ by {difference:.1e} of the largest (at most {TOLERANCE:g}).", flush=True)

    their_time = in_new_process("-c", FRESH_BERGSON, name, scratch / "bergson", best)
    command = ("-m", "routebench_dataset", "attribute", name, "--method", "grad-dot")
    our_time = in_new_process(*command, "--out", scratch / "scores.npz")
    print(f"With start-up: bergson {their_time:.1f} s, ours {our_time:.1f} s, {their_time / our_time:.2f}×.")
    return bool(ratio >= TARGET and difference <= TOLERANCE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", help="by default, a new pocket run of 25 categories × 10 documents")
    name = parser.parse_args().run
    keep_freed_memory()  # for both
    with TemporaryDirectory() as scratch:
        if name is None:
            out = Path(scratch, "run")
            name = train_lora("builtin:pocket", out, steps=60, conditions=[], **TRAINING)["folder"]
        sys.exit(not race(name, Path(scratch)))


if __name__ == "__main__":
    main()
