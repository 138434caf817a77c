"""docs/architecture.md and the README stay true of the tree."""

import re
from pathlib import Path

import routebench_dataset

PACKAGE = Path(routebench_dataset.__file__).parent
ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_every_file_that_the_page_names_exists():
    named = re.findall(r"`([\w/]+/\w+\.py)`", PAGE)
    assert named
    assert [path for path in named if not (PACKAGE / path).is_file()] == []


def test_the_tree_shows_every_top_level_package():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages <= set(re.findall(r"(?m)^  (\w+)/ ", PAGE))


def test_the_tree_shows_every_top_level_module():
    assert {path.name for path in PACKAGE.glob("[!_]*.py")} == set(re.findall(r"(?m)^  (\w+\.py) ", PAGE))


def test_every_folder_in_the_readmes_tree_exists():
    named = re.findall(r"(?m)^(  )?(\w+)/  ", (ROOT / "README.md").read_text(encoding="utf-8"))
    assert named
    assert [name for inner, name in named if not ((PACKAGE if inner else ROOT) / name).is_dir()] == []
