"""A build replaces rows that it would not make again only when it is told to."""

import pyarrow.parquet as pq
import pytest

from routebench_dataset import InputError, build
from routebench_dataset.episodes import Settings

EPISODES = {"configs": ["pairwise_tiny"], "rows": 6}
CORPORA = {"configs": ["c2_d1"]}
BANK = {"categories": 2}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("what", "first", "change"),
    [
        ("episodes", EPISODES, {"seed": 1}),
        ("episodes", EPISODES, {"rows": 3}),
        ("episodes", EPISODES, {"settings": Settings(noise=1.0)}),
        ("corpora", CORPORA, {"seed": 1}),
        ("corpora", CORPORA, {"layout": "rule_first"}),
        ("corpora", CORPORA, {"wording": "fixed"}),
        ("corpora", CORPORA, {"queues": ("Oak", "Elm")}),
        ("paraphrases", BANK, {"seed": 1}),
        ("paraphrases", BANK, {"categories": 1}),
    ],
)
def test_other_rows_need_overwrite(tmp_path, what, first, change):
    build(what, tmp_path, **first)
    before = contents(tmp_path)
    build(what, tmp_path, **first)
    with pytest.raises(InputError, match="pass --overwrite"):
        build(what, tmp_path, **first | change)
    assert contents(tmp_path) == before
    build(what, tmp_path, **first | change, overwrite=True)
    assert contents(tmp_path) != before


def test_a_whole_build_removes_no_config_and_is_refused_before_any_part_is_written(tmp_path, cli):
    build("corpora", tmp_path, **CORPORA)
    done = cli("build", "--out", tmp_path, "--rows", 6)
    assert (done.status, "holds c2_d1" in done.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["cedar-birch"]


def test_more_rows_are_no_loss(tmp_path):
    rows = []
    for count in (7, 20):
        build("episodes", tmp_path, **EPISODES | {"rows": count})
        rows.append(pq.read_table(next(tmp_path.rglob("test-*.parquet"))).to_pylist())
    assert rows[1][:7] == rows[0]
