from collections.abc import Sequence
from typing import TypedDict

import pytest
from typer import Typer
from typer.testing import CliRunner

from routebench_dataset import errors
from routebench_dataset.cli.declared import Flags, command
from routebench_dataset.files import StrPath


def bake(
    dish: StrPath,
    minutes: int = 40,
    *,
    spices: Sequence[str] = ("salt", "mace"),
    shelves: tuple[int, int] | None = None,
    fan: bool = False,
):
    """Bake.

    Args:
        dish: What to bake.
        minutes: How long it stays
            in the oven.
        spices: What goes in.
    """


class Serving(TypedDict, total=False):
    """How to serve.

    Args:
        plates: How many.
    """

    plates: int


@pytest.fixture
def run_bake(monkeypatch):
    """Runs a command that takes its flags from `bake`, and gives its output."""
    for source in (bake, Serving):
        monkeypatch.setattr(errors, source.__name__, source, raising=False)

    group = Typer(rich_markup_mode=None)

    @command(
        group,
        Flags("errors:bake", "DISH --minutes --spice --shelves --fan"),
        Flags("errors:Serving", "--plates"),
    )
    def dinner(guests: int | None = None, **options):
        print(guests, options)

    return lambda words: " ".join(CliRunner().invoke(group, words.split()).output.split())


def test_only_the_flags_that_are_given_are_passed_on(run_bake):
    assert run_bake("pie") == "None {'dish': 'pie'}"
    assert run_bake("pie --plates 2") == "None {'dish': 'pie', 'plates': 2}"
    given = {"dish": "pie", "minutes": 0, "spices": ["dill", "sage"], "shelves": (1, 2), "fan": True}
    words = "pie --minutes 0 --spice dill --spice sage --shelves 1 2 --fan --guests 3"
    assert run_bake(words) == f"3 {given}"


def test_the_help_is_the_functions_own(run_bake):
    shown = run_bake("--help")
    assert "What to bake. [required]" in shown
    assert "How long it stays in the oven. [default: 40]" in shown
    assert "What goes in. Repeat the flag for more. [default: salt, mace]" in shown


def test_a_missing_or_mistyped_value_is_refused(run_bake):
    assert "Missing argument" in run_bake("--fan")
    assert "Invalid value for '--minutes'" in run_bake("pie --minutes long")
