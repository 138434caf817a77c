"""The whole smoke sweep against a loopback Hub, with a kill and injected 429s and 500s, then loaded back.

python -m benchmarks.smoke_sweep
"""

import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.load_back import load_back
from tests.hub import Hub, environment

REPO = "org/smoke"
TARGET_SECONDS = 15 * 60
KILL_AFTER_RUNS = 20
# What the commits meet, in turn. After -500 the commit has landed, and its reply is lost.
FAULTS = (*[None] * 27, 429, 500, -500)


def main(home: Path) -> None:
    hub, faults, turns = Hub(), Counter[int](), cycle(FAULTS)
    os.environ.update(environment(hub.server.url), HF_HOME=str(home), HF_HUB_DISABLE_PROGRESS_BARS="1")

    def fault(method: str, path: str) -> int | None:
        status = next(turns) if "/commit/" in path else None
        if status:
            faults[abs(status)] += 1
        return status

    hub.fault = fault
    out, start = home / "smoke", time.perf_counter()
    command = [sys.executable, "-m", "routebench_dataset", "sweep", "--recipe", "smoke", "--workers", "2"]
    command += ["--out", str(out), "--push", REPO, "--json"]
    with subprocess.Popen(command, start_new_session=True) as doomed:
        while len(list(out.glob("*/result.json"))) < KILL_AFTER_RUNS and doomed.poll() is None:
            time.sleep(0.1)
        os.killpg(doomed.pid, signal.SIGKILL)
    before = {path: path.stat().st_mtime_ns for path in out.glob("*/result.json")}
    finished = json.loads(subprocess.check_output(command))["finished"]
    swept = time.perf_counter() - start

    repo = hub.repos["model", REPO]
    results = [json.loads(line) for line in repo.files["sweep_results.jsonl"].splitlines()]
    checkpoints = load_back(REPO, out, results, "builtin:random-qwen3.5")
    seconds = time.perf_counter() - start
    repeated = sum(path.stat().st_mtime_ns != stamp for path, stamp in before.items())
    print(
        f"{finished} runs in {len(repo.messages) - 1} commits. Killed at {len(before)}; {repeated} repeated."
    )
    print(f"Injected: {dict(faults)}. Loaded back: {len(results)} adapters and {checkpoints} checkpoints.")
    print(f"{swept:.0f} s to train, score and push; {seconds:.0f} s in all (target {TARGET_SECONDS} s).")
    sys.exit((len(results), checkpoints, repeated) != (84, 336, 0) or seconds > TARGET_SECONDS)


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
