"""Old layouts that no stored example shows, and what an old file leaves open."""

import json
import shutil
from copy import deepcopy
from pathlib import Path

import pytest

from routebench_dataset import InputError, compare, evaluate_episodes, evaluate_rules, migrate
from routebench_dataset.files import read_json
from routebench_dataset.formats import Format
from routebench_dataset.marks import marks_of
from tests.compatibility import calls

FIRST, SECOND = (Path(__file__).with_name(name) for name in ("stored", "stored-283695d"))


def as_first_release(path, **changes):
    """Rewrite saved answers in its layout."""
    lines = [json.loads(line) | {"format_version": 1} | changes for line in path.read_text().splitlines()]
    path.write_text(
        "".join(json.dumps({k: line[k] for k in line if k != "reference"}) + "\n" for line in lines)
    )
    return path


@pytest.mark.parametrize("release", [FIRST, SECOND], ids=["first", "second"])
@pytest.mark.parametrize(
    ("file", "stored_as"),
    [
        ("lora/result.json", Format.RUN),
        ("dense/result.json", Format.RUN),
        ("rules.json", Format.RULES),
        ("episodes.json", Format.EPISODES),
        ("interpret.json", Format.INTERPRET),
    ],
)
def test_a_result_that_is_migrated_and_saved_again_keeps_its_mark(release, file, stored_as):
    stored = calls.read_json(release / "runs" / file)
    before = deepcopy(stored)
    upgraded = migrate.upgrade(stored, stored_as, file)
    assert stored == before
    assert upgraded["format_version"] == stored_as.version
    assert "old-intervals" in marks_of(migrate.upgrade(upgraded, stored_as, file))


def test_a_damaged_result_is_named():
    with pytest.raises(InputError, match=r"a\.json is damaged"):
        migrate.upgrade({"format_version": 1, "model": 3}, Format.RULES, "a.json")


def test_a_plan_says_how_long_its_runs_are_if_that_is_known():
    plans = (read_json(release / "runs/sweep/sweep.json", Format.SWEEP) for release in (FIRST, SECOND))
    assert [plan["runs"][0]["steps"] for plan in plans] == [None, 2]


def test_a_control_is_known_from_the_other_file_or_the_run_and_otherwise_asked_for(tmp_path):
    options = {"categories": 2, "untrained": 1, "seed": 3, "conditions": ["cloze"]}
    new, old = tmp_path / "new", tmp_path / "old"
    evaluate_rules(lambda prompt: "Cedar" if len(prompt) % 2 else "Birch", save=new, **options)
    expected = compare(new, new)["differences"]
    assert "untrained.cloze.accuracy" in expected
    as_first_release(shutil.copy(new, old))

    with pytest.raises(InputError, match="Give --untrained"):
        compare(old, old, seed=3)
    with pytest.raises(InputError, match="from 0 to 2"):
        compare(old, old, seed=3, untrained=3)
    assert compare(old, old, seed=3, untrained=1)["differences"] == expected
    assert compare(old, new, seed=3)["differences"] == compare(new, old, seed=3)["differences"] == expected
    shutil.copytree(SECOND / "runs/lora/final_model", tmp_path / "final_model")  # 2 categories of seed 3
    assert compare(old, old)["differences"] == expected


def test_solvers_that_nothing_confirms_are_marked(tmp_path):
    old = FIRST / "answers/episodes.jsonl"
    assert compare(old, old)["a"]["marks"] == ["assumed-solvers"]
    assert compare(old, old, data=FIRST / "data")["a"]["marks"] == []
    evaluate_episodes(lambda _: 0.5, config="pairwise_tiny", limit=12, save=tmp_path / "new")
    assert compare(old, tmp_path / "new")["a"]["marks"] == []


def test_a_forced_choice_is_marked_until_it_is_asked_again(tmp_path):
    def ask():
        return evaluate_rules(lambda _: "Cedar", categories=1, conditions=["cloze"], save=tmp_path / "a")

    fresh = ask()
    old = as_first_release(tmp_path / "a", method="grammar", prediction="Birch")
    assert compare(old, old, seed=0)["a"]["marks"] == ["written-replies"]
    assert ask() == fresh
