"""What the second release added to the stored formats opens whole, and no file of it is changed."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from routebench_dataset import InputError, compare, evaluate_rules, export, verify, write_report
from tests.compatibility import calls as first
from tests.compatibility import calls_283695d as calls
from tests.compatibility.calls import counted_steps, read_files, read_json
from tests.compatibility.compare import assert_holds, leaves

pytestmark = pytest.mark.usefixtures("stored_283695d")

EVALUATIONS = {"rules": calls.evaluate_rules, "episodes": calls.evaluate_episodes}


def assert_holds_or_has_a_new_version(result, stored_file):
    assert_holds(result, stored_file)
    stored = read_json(stored_file)
    if leaves(result).keys() != leaves(stored).keys():
        assert result["format_version"] > stored["format_version"], "Raise its version in formats.py."


@pytest.mark.parametrize("folder", ["data", "runs/lora", "runs/dense", "runs/sweep/c1_d2_s1", "archive"])
def test_a_folder_passes_its_checksums(folder):
    assert verify(folder)["passed"]


@pytest.mark.parametrize("kind", ["lora", "dense", "pocket"])
def test_a_finished_run_keeps_its_key_and_its_files(kind):
    before = read_files(f"runs/{kind}")
    result = getattr(calls, f"train_{kind}")(f"runs/{kind}")
    assert_holds(result, f"runs/{kind}/result.json")
    assert result.get("marks") == (None if kind == "pocket" else ["old-intervals"])
    assert read_files(f"runs/{kind}") == before


def test_a_run_notices_another_base_model():
    config = Path("base/config.json")
    config.write_text(config.read_text() + "\n")
    with pytest.raises(InputError, match=r"base model has changed \(config.json\)"):
        calls.train_lora("runs/lora")


@pytest.mark.parametrize("damaged", [False, True])
def test_an_interrupted_run_resumes_if_its_hashes_hold(damaged):
    if damaged:
        state = Path("runs/lora-interrupted/.resume/checkpoint-2/trainer_state.json")
        state.write_text(state.read_text() + "\n")
    with counted_steps() as steps:
        today = calls.train_lora("runs/lora-interrupted")
    assert steps.call_count == (first.STEPS if damaged else first.STEPS - first.STEPS_BEFORE_SAVE)
    weights = (f"runs/{run}/final_model/adapter_model.safetensors" for run in ("lora", "lora-interrupted"))
    torch.testing.assert_close(*map(load_file, weights), atol=1e-5, rtol=1e-4)

    # The same run, migrated and made today, has one layout.
    migrated = calls.train_lora("runs/lora")
    assert migrated.keys() - {"marks"} == today.keys()
    assert list(migrated["summary"]) == list(today["summary"])
    assert migrated["shortcuts"] == today["shortcuts"]
    unmeasured = {"accuracy_seen"}
    assert {name: set(part) for name, part in migrated["scores"].items() if name != "reading"} == {
        name: set(part) - unmeasured for name, part in today["scores"].items() if name != "reading"
    }


def test_stored_scores_are_scored_against_stored_retrainings():
    assert_holds_or_has_a_new_version(calls.evaluate_attribution(), "runs/attribution.json")


def test_attribution_gives_the_stored_scores():
    printed = read_json("printed/attribute.json")
    result = calls.attribute("again.npz") | {key: printed[key] for key in ("out", "seconds")}
    assert_holds_or_has_a_new_version(result, "printed/attribute.json")
    with np.load(calls.SCORES) as stored, np.load("again.npz") as today:
        for name in set(stored) - {"format_version"}:
            if stored[name].dtype.kind == "f":
                np.testing.assert_allclose(today[name], stored[name], rtol=1e-3, atol=1e-5)
            else:
                np.testing.assert_array_equal(today[name], stored[name])


@pytest.mark.parametrize("name", ["retrain", "retrain_by_category"])
def test_no_retraining_is_done_twice(name):
    before = read_files("runs/lora/retrained")
    with counted_steps() as steps:
        result = getattr(calls, name)()
    assert steps.call_count == 0
    assert_holds_or_has_a_new_version(result, f"printed/{name.replace('_', '-')}.json")
    assert before.items() <= read_files("runs/lora/retrained").items()


@pytest.mark.parametrize("name", EVALUATIONS)
def test_saved_answers_are_reused_by_their_checksum(name):
    file = Path(f"answers/{name}.jsonl")
    saved = file.read_bytes()
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: pytest.fail("it was asked again")):
        result = EVALUATIONS[name](file)
    assert_holds_or_has_a_new_version(result, f"runs/{name}.json")
    assert file.read_bytes() == saved


def test_saved_answers_are_compared_by_their_references():
    assert_holds_or_has_a_new_version(calls.compare(), "printed/compare.json")


def test_extra_queries_whose_replies_were_not_kept_are_marked_until_asked_again():
    files = "answers/episodes.jsonl", "answers/episode-replies.jsonl"
    assert [compare(*files)[side]["marks"] for side in "ab"] == [[], ["unchecked-extra-queries"]]
    assert_holds(calls.evaluate_episode_replies(files[1]), "runs/episode-replies.json")
    assert compare(*files)["b"]["marks"] == []


def test_an_export_is_asked_about_the_rules_of_its_run():
    asked, of_run = evaluate_rules("export", conditions=["cloze"]), read_json("runs/rules.json")
    assert asked["settings"]["rules"] == of_run["settings"]["rules"]
    assert asked["cloze"]["accuracy"] == of_run["cloze"]["accuracy"]


def test_a_run_is_exported_as_it_was():
    assert export("runs/lora", "again").keys() >= read_json("printed/export.json").keys()
    torch.testing.assert_close(load_file("again/model.safetensors"), load_file("export/model.safetensors"))


def test_a_sweep_tells_of_its_failure_and_then_averages_an_old_seed_with_a_new(hub):
    assert_holds_or_has_a_new_version(calls.sweep_table("runs/sweep"), "printed/sweep.json")
    old_row = Path("runs/sweep/sweep_results.jsonl").read_bytes()
    result = calls.sweep("runs/sweep", push=first.ARCHIVE)
    ((cell,), failed) = result["cells"], result["failed"]
    assert (cell["finished"], cell.get("marks"), failed) == (2, None, [])
    assert Path("runs/sweep/sweep_results.jsonl").read_bytes().startswith(old_row)
    assert hub.repos["model", first.ARCHIVE].files["sweep_results.jsonl"].startswith(old_row)


def test_the_report_shows_every_result_and_marks_its_intervals():
    before = read_files("runs")
    report = write_report("runs", "report")
    read = {found["file"] for found in report["read"]}
    runs = {f"{run}/result.json" for run in ("lora", "dense", "pocket", "sweep/c1_d2_s1")}
    assert read == runs | {path.name for path in Path("runs").glob("*.json")}
    marked = {note.partition(":")[0] for note in report["notes"] if "Marked old-intervals" in note}
    assert marked == read - {"pocket/result.json"}  # it has no interval
    tables = {path.name: path.read_text(encoding="utf-8") for path in Path("report/tables").glob("*.csv")}
    unmarked = [name for name, text in tables.items() if "old-intervals" not in name + text]
    assert unmarked == ["pretraining.csv"]
    assert read_files("runs") == before
