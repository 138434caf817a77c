"""Each tutorial, run block by block as a reader would, but at a small size."""

import json
import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from routebench_dataset.attribution.retrain import Retrainer
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.attribution.truth import TruthFile, truth_files
from routebench_dataset.training.lora.base import release_base
from routebench_dataset.training.runtime import LoraRuntime

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs a page with some of its text replaced, and returns what each command printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(command):
        command, _, saved = command.partition(" > ")
        program, *arguments = shlex.split(command)
        if program == "python":
            runpy.run_path(*arguments, run_name="__main__")
            return ""
        assert program == "routebench"
        ended = cli(*arguments)
        assert ended.status == 0, f"{command}\n{ended.out}\n{ended.err}"
        if saved:
            Path(saved).write_text(ended.out, encoding="utf-8")
        return ended.out

    def follow(name, smaller):
        page, printed = (TUTORIALS / f"{name}.md").read_text(encoding="utf-8"), []
        for full, small in smaller.items():
            assert full in page
            page = page.replace(full, small)
        for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", page):
            if file := re.match(r"# (\w+\.\w+)\n", block):
                Path(file[1]).write_text(block, encoding="utf-8")
            elif language == "text":  # a CSV has no comments, so the page gives its name
                Path(re.findall(r"`(\w+\.csv)`", page)[0]).write_text(block, encoding="utf-8")
            elif language == "python":
                exec(block, {})
            else:
                printed += map(run, block.splitlines())
        return printed

    yield follow
    sys.modules.pop("mine", None)


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def test_score_a_model(follow):
    smaller = {"--categories 8": "--categories 1", "--steps 100": "--steps 20", "--limit 1200": "--limit 48"}
    *_, compared, regressor, transformer = follow("score-a-model", smaller)
    assert read("runs/mine/result.json")["summary"]["direct"] > 0.5
    assert "direct" in compared
    assert "least_squares" in regressor
    assert "builtin:tiny" in transformer


def test_teach_your_rules(follow, llama_folder):
    tiny = f"--recipe pythia --model {llama_folder} --steps 8 --batch-size 1 --condition cloze"
    _, verified, trained = follow(
        "teach-your-rules", {"d20": "d1", "--docs 20": "--docs 1", "--recipe pythia": tiny}
    )
    assert "nearest_case" in verified
    assert "flowers" in read("runs/garden/result.json")["scores"]["cloze"]["per_category"]
    assert "Seen accuracy" in trained


def test_run_a_sweep(follow, hub):
    smaller = {"[8]": "[1]", "c8": "c1", "seeds = [1, 2]": "seeds = [1]", "steps = 40": "steps = 2"}
    follow("run-a-sweep", smaller | {"OWNER": "org"})
    archive = hub.repos["model", "org/my-study-mine"]
    assert b"2 of 2 planned runs" in archive.files["README.md"]
    assert b".eval_results/" in archive.files["manifest.json"]
    assert Path("runs/report/index.html").is_file()


def test_score_an_attribution_method(follow):
    """At full size, which the ground truth needs."""
    printed = follow("score-attribution", {})
    assert "That ground truth comes with the package." in printed[2]
    mine, reference = (read(f"runs/{method}.json") for method in ("similarity", "grad-cosine"))
    assert reference["queries_right"] >= 0.85 * reference["queries"]
    assert mine["recall"] < 0.55 < reference["recall"]
    assert mine["lds"] < reference["lds"]
    for method in ("similarity", "grad-cosine"):
        assert method in Path("runs/report/index.html").read_text(encoding="utf-8")

    # A change to training that left the run's key as it is would make that ground truth wrong.
    run = open_run("runs/mine")
    masks, log_odds = min(truth_files(run), key=TruthFile.subset_size).read()
    again = Retrainer(run, LoraRuntime(), Path("scratch")).log_odds(masks[0], shuffle=1)
    release_base()
    assert again == pytest.approx(log_odds[0, 1], abs=0.02)
