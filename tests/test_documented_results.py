"""The docs' tables are those of the digests, and the digests those of today's recipes."""

import pytest

from benchmarks.digests import DOCS, TABLES, read_digest
from routebench_dataset.sweeps.recipes import read_recipe


@pytest.mark.parametrize("recipe", [name for name in TABLES if name.startswith(("pocket", "dense"))])
def test_a_digest_holds_the_runs_of_todays_recipe(recipe):
    assert [run["key"] for run in read_digest(recipe)] == [run.key for run in read_recipe(recipe).runs()]


def test_the_pythia_runs_so_far_are_of_todays_recipe():
    assert {run["key"] for run in read_digest("pythia")} <= {run.key for run in read_recipe("pythia").runs()}


@pytest.mark.parametrize("name", TABLES)
def test_the_docs_show_the_digest(name):
    assert TABLES[name](read_digest(name)) in (DOCS / "results.md").read_text(encoding="utf-8")
