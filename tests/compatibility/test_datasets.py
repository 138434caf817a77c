"""The first release's dataset folders and its writer's journal."""

import pytest
from datasets import load_dataset

from routebench_dataset import build, push, verify
from routebench_dataset.release import load_split, read_manifest
from tests.compatibility import calls
from tests.rules.loopback import serve_api

pytestmark = pytest.mark.usefixtures("stored")

BANK = "cedar-birch-paraphrases"


def rows(data, name):
    configs = read_manifest(f"{data}/{name}").configs
    return {
        (config, split): load_split(data, name, config, split).to_list()
        for config, record in configs.items()
        for split in record.splits
    }


def test_every_dataset_passes_its_guarantees():
    result = verify("data")
    assert [check["name"] for check in result["checks"] if not check["passed"]] == []
    assert set(result["parts"]) == {"routebench", "cedar-birch", BANK}


def test_a_dataset_opens_with_the_datasets_library():
    documents = load_dataset("data/cedar-birch", "c1_d2")["train"]
    assert list(documents["category_id"]) == ["seating", "seating"]


def test_the_stored_bank_builds_the_stored_corpus():
    calls.build_corpora("again")
    today = rows("again", "cedar-birch")
    for split, released in rows("data", "cedar-birch").items():
        assert [{column: row[column] for column in released[0]} for row in today[split]] == released


def test_a_dataset_folder_takes_a_further_config():
    before = rows("data", "routebench")
    build("episodes", "data", configs=["four_way_tiny"], rows=4)
    after = rows("data", "routebench")
    assert {split: after[split] for split in before} == before
    assert len(after["four_way_tiny", "test"]) == 4


def test_the_journal_is_replayed_and_nothing_is_paid_for_twice(monkeypatch, tmp_path):
    before = rows("data", BANK)
    with serve_api(monkeypatch, tmp_path) as api:
        calls.build_paid_bank("data")
    assert api.calls == []
    assert rows("data", BANK) == before


def test_a_dataset_is_published_as_it_is(hub):
    push(f"data/{BANK}", f"org/{BANK}")
    assert calls.read_files(f"data/{BANK}").items() <= hub.repos["dataset", f"org/{BANK}"].files.items()
