"""Which files of a folder are read, and which are refused."""

import json

import pytest

from routebench_dataset import InputError, write_report
from routebench_dataset.formats import Format
from routebench_dataset.report.collect import KINDS, read_results
from tests.report.stored import lora, routing, selectivity, store


def test_a_run_in_an_archive_too_counts_once(tmp_path):
    local, archived = lora(4, 1), lora(2, 2)
    store(tmp_path, "sweep/a/result.json", local)
    store(tmp_path, "sweep/b/run.json", archived)
    lines = [local, archived, local | {"summary": {"perplexity_ratio": 9}}]
    (tmp_path / "sweep_results.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    store(tmp_path, "config.json", {"kind": ["lora"]})
    (tmp_path / "empty.json").touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    results = read_results(tmp_path)
    assert results.lora == [("sweep/a/result.json", local), ("sweep_results.jsonl", archived)]
    assert [note.split()[0] for note in results.left_out] == [
        "empty.json",
        "sweep/b/run.json",
        "sweep_results.jsonl",
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"kind": "rules", "format_version": 1}', "has no model"),
        ("sweep_results.jsonl", '{"kind": "lo', "is damaged"),
    ],
)
def test_a_damaged_result_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_result_of_a_later_version_is_refused(tmp_path, kind):
    stored_as, _ = KINDS[kind]
    store(tmp_path, "a.json", {"kind": kind, "format_version": stored_as.version + 1})
    with pytest.raises(InputError, match="later routebench"):
        read_results(tmp_path)


def test_a_metrics_result_of_the_release_is_named_as_left_out(tmp_path):
    tagged = routing(0.05)
    store(tmp_path, "untagged.json", {key: tagged[key] for key in tagged.keys() - Format.ROUTING.tag.keys()})
    results = read_results(tmp_path)
    assert (results.read, [note.split()[0] for note in results.left_out]) == ([], ["untagged.json"])


@pytest.mark.parametrize(
    ("make", "table"),
    [
        (lambda: routing(0.05), "table-01-pairwise-tiny"),
        (lambda: selectivity(2) | Format.SELECTIVITY.tag, "selectivity"),
    ],
)
def test_a_metrics_result_is_shown_under_the_name_of_its_file(tmp_path, make, table):
    store(tmp_path, "mine.json", make())
    store(tmp_path, "old/mine.json", make())
    assert len(write_report(tmp_path)["read"]) == 2
    rows = (tmp_path / "report" / "tables" / f"{table}.csv").read_text(encoding="utf-8").splitlines()
    assert {"mine", "old/mine"} <= {row.partition(",")[0] for row in rows}
