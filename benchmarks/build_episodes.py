"""Whole RouteBench builds, text and Parquet included: against the scikit-learn loop, and as they grow.

OMP_NUM_THREADS=1 python benchmarks/build_episodes.py
"""

import multiprocessing
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from routebench_dataset.episodes.build import build_episodes


def _build(options: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as out:
        build_episodes(out, configs=["pairwise"], rows=6)  # so that imports do not flatter the growth
        start = time.perf_counter()
        built = build_episodes(out, **options)
        seconds = time.perf_counter() - start
    # Linux's own figure for this process. `ru_maxrss` would include the parent's peak.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return {
        "seconds": seconds,
        "rows": built["rows"],
        "disk": built["bytes"] / 1e6,
        "memory": int(peak) * 1.024e-3,
    }


def build(**options: Any) -> dict[str, float]:
    """Build in a process of its own, so that the peak memory is this build's."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_build, options).result()


def main() -> bool:
    from solvers import peer_rate, report  # here, so that the builds do not load scikit-learn

    peer = peer_rate()
    pairwise = build(configs=["pairwise"], workers=1)
    rate = pairwise["rows"] / pairwise["seconds"]
    report("scikit-learn, solving only: episodes/s", peer)
    report("pairwise build, one worker: rows/s", rate)
    met = [report("pairwise build / scikit-learn", rate / peer, least=30)]

    default = build(workers=2)
    met.append(report("every config, two workers: seconds", default["seconds"], most=120))
    met.append(report("every config: MB on disk", default["disk"], most=600))
    report("every config: MB of memory", default["memory"])

    small, large = (build(configs=["pairwise"], rows=rows, workers=2) for rows in (4_800, 48_000))
    growth = large["seconds"] / small["seconds"]
    met.append(report("pairwise, 48,000 rows a split / 4,800: time", growth, most=11))
    met.append(report("pairwise, 48,000 rows a split: MB of memory", large["memory"], most=1500))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
