"""Writes `stored-283695d/`: what the second release added to the stored formats, or changed in them.

The examples stand for files on users' disks, so they are never made again with later code. To add one, run
this from the repository's root, with the release first on the path:

    mkdir ../release && git archive 283695d routebench_dataset | tar -x -C ../release
    PYTHONPATH=../release:. python -P -m tests.compatibility.make_examples_283695d
"""

import hashlib
import os
import shutil
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import routebench_dataset as routebench
from tests.conftest import HUB  # points the Hub's client at the loopback server, so it precedes the rest

# isort: split
from tests.compatibility import calls as first
from tests.compatibility import calls_283695d as calls
from tests.compatibility.calls import interrupted, write, write_json
from tests.compatibility.interface import describe_interface

STORED = Path(__file__).resolve().parent / "stored-283695d"


def main():
    shutil.rmtree(STORED, ignore_errors=True)
    for name in calls.SHARED:
        shutil.copytree(STORED.with_name("stored") / name, STORED / name)
    with chdir(STORED), patch("socket.gethostname", return_value="host"):
        write_json("interface.json", describe_interface())
        first.serve_base(HUB)
        calls.build_corpora("data")
        make_runs()
        make_sweep()
        make_results()
        for name in calls.SHARED:
            shutil.rmtree(name)
        remove_local_traces()


def make_runs():
    calls.train_lora("runs/lora")
    with interrupted():
        calls.train_lora("runs/lora-interrupted")
    calls.train_dense("runs/dense")
    calls.train_pocket("runs/pocket")
    shutil.rmtree("runs/pocket/final_model")  # 2 MB, in the format of builtin:pocket


def make_sweep():
    """One run finishes and is archived, and the other fails."""
    write("two-seeds.toml", Path("inputs/recipe.toml").read_bytes().replace(b"[1]", b"[1, 2]"))
    calls.sweep("runs/sweep", only=["*_s1"], push=first.ARCHIVE)
    with patch("accelerate.optimizer.AcceleratedOptimizer.step", side_effect=ValueError("on purpose")):
        write_json("printed/sweep.json", calls.sweep("runs/sweep"))
    for path, content in HUB.repos["model", first.ARCHIVE].files.items():
        write(Path("archive", path), content)


def make_results():
    read_back = {
        "rules": calls.evaluate_rules("answers/rules.jsonl"),
        "replies": calls.evaluate_replies("answers/replies.jsonl"),
        "episodes": calls.evaluate_episodes("answers/episodes.jsonl"),
        "episode-replies": calls.evaluate_episode_replies("answers/episode-replies.jsonl"),
        "selectivity": first.selectivity_metric(),
        "interpret": routebench.interpret_model("runs/dense", limit=72, learned=True, steps=5, fits=1),
    }
    printed = {
        "attribute": calls.attribute(calls.SCORES),
        "retrain": calls.retrain(),
        "retrain-by-category": calls.retrain_by_category(),
        "compare": calls.compare(),
        "export": routebench.export("runs/lora", "export"),
    }
    read_back["attribution"] = calls.evaluate_attribution()
    for folder, results in (("runs", read_back), ("printed", printed)):
        for name, result in results.items():
            write_json(f"{folder}/{name}.json", result)


def remove_local_traces():
    """Drop the locks, and make the path of an adapter's base relative. Manifests get the new hashes."""
    for path in [*Path().rglob(".lock*"), *Path().rglob("*.lock")]:
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    replacements = {f"{STORED}{os.sep}".encode(): b""}
    for _ in ("paths", "hashes"):
        for path, content in first.read_files(".").items():
            changed = content
            for old, new in replacements.items() if path.endswith((".json", ".md")) else ():
                changed = changed.replace(old, new)
            if changed != content:
                write(path, changed)
                replacements[sha256(content)] = sha256(changed)


def sha256(content):
    return hashlib.sha256(content).hexdigest().encode()


if __name__ == "__main__":
    main()
