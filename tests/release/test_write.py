import json
import os
import resource
import shutil
import signal
from pathlib import Path

import pyarrow as pa
import pytest
from datasets import load_dataset
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset import InputError, verify
from routebench_dataset.release import (
    ConfigSpec,
    DatasetSpec,
    check_destination,
    check_files,
    load_split,
    read_manifest,
    write_release,
)
from routebench_dataset.release.write import write_split

DATASET = DatasetSpec("toy", "Toy", "1.0.0", "a", lambda manifest: "A toy.")
SCHEMA = pa.schema({"n": pa.int64()})


def config(name, *chunks, seed=0):
    tables = [pa.table({"n": list(chunk)}, SCHEMA) for chunk in chunks]
    return ConfigSpec(name, "Numbers", SCHEMA, {"train": lambda: tables}, seed, {})


def numbers(folder, name="a", **options):
    return [row["n"] for row in load_dataset(str(folder), name, split="train", **options)]


def intact(folder):
    return all(check["passed"] for check in check_files(folder, read_manifest(folder)))


def test_a_rebuilt_folder_never_serves_stale_rows(tmp_path):
    for folder, values in (("toy", [1, 2]), ("toy", [3, 4]), ("other/toy", [5, 6])):
        write_release(tmp_path / folder, DATASET, [config("a", values)])
        assert numbers(tmp_path / folder) == numbers(tmp_path / folder, streaming=True) == values
    assert len(list((tmp_path / "toy").rglob("*.parquet"))) == 1


def test_other_configs_and_the_users_files_stay(tmp_path):
    write_release(tmp_path, DATASET, [config("a", [1], seed=1), config("b", [2], seed=1)])
    (tmp_path / "b" / "notes.txt").write_text("mine")
    manifest = write_release(tmp_path, DATASET, [config("b", [3], seed=2)])
    assert (numbers(tmp_path, "a"), numbers(tmp_path, "b")) == ([1], [3])
    assert [record.seed for record in manifest.configs.values()] == [1, 2]
    assert (tmp_path / "b" / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json", "README.md"])
def test_a_folder_that_we_did_not_write_is_refused(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="another --out"):
        write_release(tmp_path, DATASET, [config("a", [1])])
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_an_edited_card_is_not_overwritten(tmp_path):
    write_release(tmp_path, DATASET, [config("a", [1])])
    (tmp_path / "README.md").write_text("my card")
    with pytest.raises(InputError, match="has been edited"):
        write_release(tmp_path, DATASET, [config("a", [2])])


def in_child(work):
    if not (pid := os.fork()):
        try:
            work()
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("renames", range(7))
def test_a_kill_before_any_rename_leaves_one_whole_release(tmp_path, tmp_path_factory, renames):
    folder = tmp_path / "toy"
    write_release(folder, DATASET, [config("a", [1]), config("b", [1])])

    def build():
        replace, done = Path.replace, iter(range(99))
        Path.replace = lambda *paths: (
            os.kill(os.getpid(), signal.SIGKILL) if next(done) == renames else replace(*paths)
        )
        write_release(folder, DATASET, [config("a", [2]), config("b", [2])])

    assert in_child(build) == -signal.SIGKILL
    assert numbers(folder, "a") == numbers(folder, "b") == ([2] if renames == 6 else [1])
    assert verify(shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "out") / "toy")["passed"]
    write_release(folder, DATASET, [config("a", [3])])
    assert (numbers(folder), intact(folder), len(list(tmp_path.rglob("*.parquet")))) == ([3], True, 2)


def test_a_full_disk_leaves_the_earlier_release(tmp_path):
    write_release(tmp_path / "toy", DATASET, [config("a", [1])])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(InputError, match="Nothing in it has changed"):
            write_release(tmp_path / "toy", DATASET, [config("a", range(100_000))])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert numbers(tmp_path / "toy") == [1]
    assert [path.name for path in tmp_path.iterdir()] == ["toy"]


def test_a_second_build_at_once_is_refused(tmp_path):
    def rows():
        write_release(tmp_path, DATASET, [config("a", [1])])

    with pytest.raises(InputError, match="Another build"):
        write_release(tmp_path, DATASET, [ConfigSpec("a", "", SCHEMA, {"train": rows}, 0, {})])


@given(st.lists(st.integers(0, 2500), max_size=4))
def test_the_bytes_do_not_depend_on_how_rows_arrive(tmp_path_factory, cuts):
    folder, edges = tmp_path_factory.mktemp("split"), [0, *sorted(cuts), 2500]
    write_split(folder / "whole", config("a", range(2500)), "train")
    write_split(folder / "parts", config("a", *map(range, edges, edges[1:])), "train")
    assert (folder / "whole").read_bytes() == (folder / "parts").read_bytes()


def test_a_changed_file_is_found_and_never_loaded(tmp_path):
    manifest = write_release(tmp_path, DATASET, [config("a", [1])])
    write_split(tmp_path / manifest.configs["a"].splits["train"].path, config("a", [9]), "train")
    assert not intact(tmp_path)
    with pytest.raises(InputError, match="checksum"):
        load_split(tmp_path, "toy", "a", "train")


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 2}, "Upgrade"), ({"files": {"../x": ""}}, "outside")]
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    manifest = write_release(tmp_path, DATASET, [config("a", [1])])
    (tmp_path / "manifest.json").write_text(json.dumps(manifest.model_dump() | change))
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path)


def test_no_lock_is_left_and_a_check_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert check_destination(tmp_path / "new" / "toy", DATASET.name) is None
    write_release(tmp_path / "toy", DATASET, [config("a", [1])])
    assert [path.name for path in tmp_path.iterdir()] == ["toy"]
