"""The docs' figures for the pocket model are those of the digests, and the digests those of the recipes."""

import pytest

from benchmarks.pocket_results import DOCS, ablation_table, crossed_table, read_digest, sweep_table
from routebench_dataset.sweeps.recipes import read_recipe


@pytest.mark.parametrize(
    ("recipe", "table"),
    [("pocket", sweep_table), ("pocket-ablations", ablation_table), ("pocket-crossed", crossed_table)],
)
def test_the_table_shows_the_runs_of_todays_recipe(recipe, table):
    digest = read_digest(recipe)
    assert [run["key"] for run in digest] == [run.key for run in read_recipe(recipe).runs()]
    assert table(digest) in (DOCS / "results.md").read_text(encoding="utf-8")
