"""docs/architecture.md stays true of the tree."""

import re
from pathlib import Path

import routebench_dataset

PACKAGE = Path(routebench_dataset.__file__).parent
PAGE = (Path(__file__).parents[1] / "docs" / "architecture.md").read_text(encoding="utf-8")


def test_every_file_that_the_page_names_exists():
    named = re.findall(r"`([\w/]+/\w+\.py)`", PAGE)
    assert named
    assert [path for path in named if not (PACKAGE / path).is_file()] == []


def test_the_tree_shows_every_top_level_package():
    packages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    assert packages <= set(re.findall(r"(?m)^  (\w+)/ ", PAGE))
