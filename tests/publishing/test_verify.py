import shutil
from pathlib import Path

import pytest

from routebench_dataset import verify

STORED = Path(__file__).parents[1] / "compatibility" / "stored"


@pytest.fixture
def parent(tmp_path):
    shutil.copytree(STORED / "data" / "cedar-birch-paraphrases", tmp_path / "cedar-birch-paraphrases")
    shutil.copytree(STORED / "data" / "cedar-birch-paraphrases", tmp_path / "renamed")
    shutil.copytree(STORED / "runs" / "lora", tmp_path / "run")
    return tmp_path


def test_only_datasets_and_finished_runs_are_checked_under_any_name(parent):
    shutil.copytree(STORED / "runs" / "lora-interrupted", parent / "unfinished")
    for folder, file in (("site", "manifest.json"), ("routebench", "README.md"), ("other", "result.json")):
        (parent / folder).mkdir()
        (parent / folder / file).write_text("{}")
    result = verify(parent)
    assert (result["passed"], list(result["parts"])) == (True, ["cedar-birch-paraphrases", "renamed", "run"])


@pytest.mark.parametrize(
    ("part", "lost"),
    [
        ("cedar-birch-paraphrases", ["manifest.json"]),
        ("renamed", ["manifest.json", "README.md"]),
        ("run", ["manifest.json"]),
        ("run", ["run.json"]),
        ("run", ["result.json"]),
        ("run", ["manifest.json", "run.json"]),
    ],
)
def test_a_part_that_has_lost_what_marks_it_fails(parent, cli, part, lost):
    for name in lost:
        (parent / part / name).unlink()
    done = cli("verify", parent, "--json")
    (failed,) = [check for check in done.json()["checks"] if not check["passed"]]
    assert (done.status, failed["name"].partition(":")[0]) == (1, part)
    assert f"{lost[0]} is missing" in failed["detail"]
