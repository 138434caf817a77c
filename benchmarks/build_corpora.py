"""Whole Cedar/Birch builds, Parquet included: the default grid, and growth with the number of categories.

OMP_NUM_THREADS=1 python benchmarks/build_corpora.py
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from solvers import report

from routebench_dataset.rules.build import build_corpora


def seconds(**options: Any) -> float:
    """The best of three builds, each into a new folder."""
    times = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as out:
            start = time.perf_counter()
            build_corpora(out, **options)
            times.append(time.perf_counter() - start)
    return min(times)


def seconds_for(categories: int) -> float:
    """One cell of 50 documents a category, with its categories and questions, from a spreadsheet."""
    lines = ["id;train_nouns;eval_nouns;property_1;property_2;property_3;property_4"]
    lines += [
        f"kind{n};gadget{n},widget{n};gizmo{n},device{n};is wet;has a lid;is painted;has a mark{n}"
        for n in range(categories)
    ]
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "categories.csv")
        file.write_text("\n".join(lines), encoding="utf-8")
        return seconds(categories_file=file, configs=[f"c{categories}_d50", "categories", "questions"])


def main() -> bool:
    met = [report("21 corpora, categories and questions: seconds", seconds(), most=10)]
    small, large = seconds_for(100), seconds_for(1000)
    report("100 categories x 50 documents: seconds", small)
    report("1,000 categories x 50 documents: seconds", large)
    met.append(report("1,000 categories / 100: time (10 is linear)", large / small, most=12))
    return all(met)


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
