"""What the report says beside its tables."""

import copy

from routebench_dataset.report.collect import read_results
from routebench_dataset.report.notes import report_notes
from routebench_dataset.report.page import write_report
from routebench_dataset.report.sections import build_sections
from tests.interpret.planted import planted_study
from tests.report.stored import dense, evaluated, lora, routing, store


def test_what_was_not_scored_or_not_read_is_noted(tmp_path):
    reason = "An episode takes 1,100 positions, and the model's context is 1,024."
    store(tmp_path, "a.json", dense(routing(0.05)) | {"not_scored": {"pairwise/test_ood/format": reason}})
    store(tmp_path, "b.json", evaluated("m", routing(0.05) | {"unparseable_extra": 7}))
    assert [note.split(",")[0] for note in write_report(tmp_path)["notes"]] == [
        "a.json: pairwise/test_ood/format was not scored",
        "b.json: 7 episodes have an answer to an extra query that could not be read",
    ]


def test_an_ablation_with_a_shorter_training_is_noted(tmp_path):
    store(tmp_path, "a.json", dense(routing(0.05), steps=100))
    store(tmp_path, "b.json", dense(routing(0.1), steps=10, ablation="no_mixed_batches"))
    (note,) = report_notes(read_results(tmp_path))
    assert note.endswith("600 for b.json; 6,000 for a.json.")


def test_a_patch_that_spoils_answers_is_noted(tmp_path):
    study = copy.deepcopy(planted_study(written=True, used=True))
    study["patching"]["conditions"]["matched"]["single"]["unparseable"] = 9
    store(tmp_path, "a.json", study)
    (note,) = report_notes(read_results(tmp_path))
    assert note == "a.json: the matched patch left 9 episodes without a readable answer."


def test_a_run_that_is_left_out_gets_no_other_note(tmp_path):
    short = dense(routing(0.1), steps=10)
    store(tmp_path, "a.json", dense(routing(0.05), steps=100))
    store(tmp_path, "b.json", short)
    store(tmp_path, "c.json", short | {"key": "another", "not_scored": {"pairwise/test": "It is too long."}})
    repeated, budgets = report_notes(read_results(tmp_path))
    assert repeated == "c.json repeats seed 0 of tiny rows, and is left out."
    assert budgets.endswith("600 for b.json; 6,000 for a.json.")


def test_the_notes_do_not_depend_on_what_was_built_before(tmp_path):
    runs = [lora(4, 1, steps=8), lora(4, 1, steps=8, checkpoints=2)]
    for name, run in zip("ab", runs, strict=True):
        store(tmp_path, f"{name}.json", run)
    results = read_results(tmp_path)
    before = report_notes(results)
    build_sections(results)
    assert report_notes(results) == before == ["b.json repeats seed 1 of c4_d1_s1, and is left out."]


def test_the_pocket_model_is_called_a_model_organism_once(tmp_path):
    for seed in (1, 2):
        run = lora(2, seed)
        store(tmp_path, f"{seed}.json", run | {"settings": run["settings"] | {"model": "builtin:pocket"}})
    (note,) = report_notes(read_results(tmp_path))
    assert "model organism" in note
