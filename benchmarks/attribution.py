"""Our `grad-dot` against bergson's, on one run, in CPU time. It needs bergson's environment.

OMP_NUM_THREADS=1 python -m benchmarks.attribution [--run RUN]

Both go from a saved adapter to the same matrix of scores, and take turns. bergson gets its best batch size,
our settings of malloc, and its texts already tokenized. Then each runs once in a new process.
Without --run, ours is then timed on ten times the documents.
"""

import argparse
import io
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

TARGET, TOLERANCE, ROUNDS, SLACK = 3, 1e-4, 3, 1.25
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
# A child's peak memory starts at its parent's, so a small process stands between.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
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


def in_new_process(*arguments: object) -> tuple[float, float]:
    """Its seconds of CPU time, and the most GiB that it held."""
    command = [sys.executable, "-c", MEASURED, sys.executable, *map(str, arguments)]
    seconds, kibibytes = map(float, subprocess.run(command, check=True, capture_output=True).stdout.split())
    return seconds, kibibytes / 2**20


def ours(run: StoredRun) -> tuple[float, Any]:
    return timed(lambda: METHODS["grad-dot"].score(run, MethodOptions()))


def ours_in_new_process(name: str, out: Path) -> tuple[float, float]:
    return in_new_process("-m", "routebench_dataset", "attribute", name, "--method", "grad-dot", "--out", out)


def race(name: str, scratch: Path) -> bool:
    run = open_run(name)
    print(f"{len(run.queries)} queries × {len(run.documents)} documents", flush=True)
    theirs(run, BATCH_TOKENS[0])  # warm up
    best = min(BATCH_TOKENS, key=lambda tokens: theirs(run, tokens)[0])
    ratios = []
    for _ in range(ROUNDS):
        their_time, their_scores = theirs(run, best)
        our_time, our_scores = ours(run)
        ratios.append(their_time / our_time)
        print(f"bergson, {best} tokens a batch: {their_time:.2f} s. Ours: {our_time:.2f} s.", flush=True)
    ratio = statistics.median(ratios)
    difference = np.abs(our_scores - their_scores).max() / np.abs(their_scores).max()
    print(f"Without start-up: {ratio:.2f}× as fast (target {TARGET}×).")
    print(f"The passes through the model alone: {bare_passes(run):.2f} s.")
    print(f"The scores differ by {difference:.1e} of the largest (at most {TOLERANCE:g}).", flush=True)

    their_time, _ = in_new_process("-c", FRESH_BERGSON, name, scratch / "bergson", best)
    our_time, _ = ours_in_new_process(name, scratch / "scores.npz")
    print(f"With start-up: bergson {their_time:.1f} s, ours {our_time:.1f} s, {their_time / our_time:.2f}×.")
    return bool(ratio >= TARGET and difference <= TOLERANCE)


def grows_in_step(usual: str, larger: str) -> bool:
    """Whether a document takes no longer in the larger corpus, and the memory stays about the same."""
    measured = []
    for name in (usual, larger):
        run = open_run(name)
        seconds, (_, memory) = ours(run)[0], ours_in_new_process(name, Path(f"{name}.npz"))
        print(f"{len(run.documents):,} documents: {seconds:.1f} s, and at most {memory:.2f} GiB.", flush=True)
        measured.append((seconds / len(run.documents), memory))
    return all(after <= SLACK * before for before, after in zip(*measured, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", help="by default, a new pocket run of 25 categories × 10 documents")
    name = parser.parse_args().run
    keep_freed_memory()  # for both
    with TemporaryDirectory() as scratch:
        if name is not None:
            sys.exit(not race(name, Path(scratch)))
        usual, larger = (
            train_lora("builtin:pocket", f"{scratch}/{docs}", docs=docs, steps=60, conditions=[], **TRAINING)
            for docs in (10, 100)
        )
        met = race(usual["folder"], Path(scratch))
        sys.exit(not grows_in_step(usual["folder"], larger["folder"]) or not met)


if __name__ == "__main__":
    main()
