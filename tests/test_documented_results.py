"""The docs' tables are those of the digests, and the digests those of today's recipes."""

import pytest

from benchmarks import attribution_results, dense_results, pocket_results
from benchmarks.pocket_results import DOCS, read_digest
from routebench_dataset.sweeps.recipes import read_recipe

SWEEPS = {
    "pocket": [pocket_results.sweep_table],
    "pocket-ablations": [pocket_results.ablation_table],
    "pocket-crossed": [pocket_results.crossed_table],
    "dense-laptop": [dense_results.size_table, dense_results.ablation_table, dense_results.surface_table],
}
TABLES = SWEEPS | {"attribution": [attribution_results.method_table, attribution_results.effect_table]}


@pytest.mark.parametrize("recipe", SWEEPS)
def test_a_digest_holds_the_runs_of_todays_recipe(recipe):
    assert [run["key"] for run in read_digest(recipe)] == [run.key for run in read_recipe(recipe).runs()]


@pytest.mark.parametrize("name", TABLES)
def test_the_docs_show_the_digest(name):
    for table in TABLES[name]:
        assert table(read_digest(name)) in (DOCS / "results.md").read_text(encoding="utf-8")
