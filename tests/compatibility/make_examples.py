"""Writes `stored/`: the smallest real example of everything that the first release (b8e66b0) stores.

The examples stand for files on users' disks, so they are never made again with later code. To add one, run
this from the repository's root, with the release first on the path:

    mkdir ../release && git archive b8e66b0 routebench_dataset | tar -x -C ../release
    PYTHONPATH=../release:. python -P -m tests.compatibility.make_examples
"""

import os
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import routebench_dataset as routebench
from tests.conftest import HUB  # points the Hub's client at the loopback server, so it precedes the rest

# isort: split
from tests.compatibility import calls
from tests.compatibility.calls import interrupted, write, write_json
from tests.rules.loopback import serve_api
from tests.rules.samples import TOML
from tests.tiny import save_tiny

STORED = Path(__file__).resolve().parent / "stored"
RECIPE = f"""\
model = "{calls.BASE}"
categories = 1
docs = 2
seeds = [1]

[training]
rank = 1
steps = 2
batch_size = 2
warmup = 0

[scoring]
conditions = ["cloze"]
perplexity_text = "inputs/text.txt"
"""


def main():
    shutil.rmtree(STORED, ignore_errors=True)
    STORED.mkdir()
    with chdir(STORED), TemporaryDirectory() as scratch:
        make_inputs()
        make_datasets(scratch)
        make_runs()
        make_sweeps()
        make_results()
        make_printed_results()
        make_pages()
        remove_local_traces()


def make_inputs():
    write(calls.CATEGORIES, TOML.encode())
    write("inputs/recipe.toml", RECIPE.encode())
    write("inputs/text.txt", b"The chair is painted.\n")
    save_tiny("llama", "base", hidden_size=8, intermediate_size=8, num_hidden_layers=1)
    calls.serve_base(HUB)


def make_datasets(scratch):
    calls.build_episodes("data")
    with pytest.MonkeyPatch.context() as monkeypatch, serve_api(monkeypatch, scratch):
        calls.build_paid_bank("data")
    calls.build_corpora("data")


def make_runs():
    calls.train_lora("runs/lora")
    calls.train_dense("runs/dense")
    with interrupted():  # its base is the same weights in a folder, which a run's key records differently
        calls.train_lora("runs/lora-interrupted", "base")
    with interrupted():
        calls.train_dense("runs/dense-interrupted")


def make_sweeps():
    calls.sweep("runs/sweep")
    shutil.copytree("runs/sweep", "freed-sweep")
    calls.sweep("freed-sweep", push=calls.ARCHIVE, free_disk=True)
    for path, content in HUB.repos["model", calls.ARCHIVE].files.items():
        write(Path("archive", path), content)


def make_results():
    results = {
        "rules": calls.evaluate_rules("answers/rules.jsonl"),
        "episodes": calls.evaluate_episodes("answers/episodes.jsonl"),
        "baselines": calls.baselines(),
        "interpret": calls.interpret(),
        "routing": calls.routing_metric(),
        "selectivity": calls.selectivity_metric(),
        "sweep": calls.sweep("runs/sweep", table=True),
    }
    for name, result in results.items():
        write_json(f"runs/{name}.json", result)


def make_printed_results():
    for name, call in calls.PRINTED.items():
        write_json(f"printed/{name}.json", call())
    shutil.rmtree("built")


def make_pages():
    write_json("runs/browse.json", routebench.write_browser("browser", "data"))
    write_json("runs/report.json", routebench.write_report("runs", "report"))


def remove_local_traces():
    """Drop the locks, and the one local path that the release stores: that of an adapter's base folder."""
    for path in list(Path().rglob(".lock*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    for path, content in calls.read_files("runs/lora-interrupted").items():
        if path.endswith((".json", ".md")):
            write(Path("runs/lora-interrupted", path), content.replace(f"{STORED}{os.sep}".encode(), b""))


if __name__ == "__main__":
    main()
