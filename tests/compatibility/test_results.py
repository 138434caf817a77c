"""The release's results and saved answers: today's hold the same figures, and the report reads the old."""

import csv
from pathlib import Path

import pytest
from torch.nn.modules.module import register_module_forward_hook

from routebench_dataset import evaluate_rules, write_browser, write_report
from tests.compatibility import calls
from tests.compatibility.compare import assert_holds, leaves

pytestmark = pytest.mark.usefixtures("stored")

EVALUATIONS = {"rules": calls.evaluate_rules, "episodes": calls.evaluate_episodes}
MEASUREMENTS = EVALUATIONS | {
    "baselines": calls.baselines,
    "routing": calls.routing_metric,
    "selectivity": calls.selectivity_metric,
    "browse": lambda: write_browser("browser", "data"),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_a_result_holds_the_releases_figures(name):
    assert_holds(MEASUREMENTS[name](), f"runs/{name}.json")


@pytest.mark.parametrize("name", calls.PRINTED)
def test_a_printed_result_holds_the_releases_keys(name):
    """Its values count bytes, which a later Parquet library may change."""
    assert leaves(calls.PRINTED[name]()).keys() >= leaves(calls.read_json(f"printed/{name}.json")).keys()


def test_a_look_inside_holds_the_releases_keys():
    """Its figures count close calls on a barely trained model, which another CPU may decide differently."""
    released, today = calls.read_json("runs/interpret.json"), calls.interpret()
    assert leaves(today).keys() >= leaves(released).keys()
    assert today["episodes"] == released["episodes"]


@pytest.mark.parametrize("name", EVALUATIONS)
def test_saved_answers_are_reused(name):
    with register_module_forward_hook(lambda *_: pytest.fail("the model was asked again")):
        result = EVALUATIONS[name](save=f"answers/{name}.jsonl")
    assert_holds(result, f"runs/{name}.json")


@pytest.mark.parametrize("name", EVALUATIONS)
def test_half_of_the_answers_are_completed(name):
    file = Path(f"answers/{name}.jsonl")
    lines = file.read_bytes().splitlines(keepends=True)
    half = lines[: len(lines) // 2]
    file.write_bytes(b"".join(half))
    assert_holds(EVALUATIONS[name](save=file), f"runs/{name}.json")
    completed = file.read_bytes().splitlines(keepends=True)
    assert (completed[: len(half)], len(completed)) == (half, len(lines))


def test_every_model_option_of_the_release_is_still_taken():
    options = {"adapter": "runs/lora", "tokenizer": None, "chat": False, "device": "cpu", "dtype": "float32"}
    options |= {"batch_size": 4, "trust_remote_code": False, "base_url": None}
    result = evaluate_rules("base", conditions=["cloze"], **options)
    assert result["cloze"]["accuracy"] == calls.read_json("runs/rules.json")["cloze"]["accuracy"]


def test_the_report_replaces_the_releases_with_the_same_tables():
    def tables():
        paths = Path("report/tables").glob("*.csv")
        return {path.stem: list(csv.reader(path.read_text(encoding="utf-8").splitlines())) for path in paths}

    released = tables()
    assert_holds(write_report("runs", "report"), "runs/report.json")
    today = tables()
    assert {name: today[name] for name in released} == released


def test_the_report_reads_an_archive():
    assert {"file": "c1_d2_s1/result.json", "kind": "lora"} in write_report("archive", "page")["read"]
