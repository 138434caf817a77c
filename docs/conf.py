"""Sphinx's settings. It reads the repository itself, so that a link works there and on the site alike."""

import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

from routebench_dataset import __version__

project, release = "routebench-dataset", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]

root_doc = "README"
include_patterns = [
    "README.md",
    "CHANGELOG.md",
    "CONTRIBUTING.md",
    "docs/**",
    "cards/*",
    "routebench_dataset/models/**/README.md",
]
exclude_patterns = [".*", "build", "runs", "tests"]  # not even searched
myst_heading_anchors = 4  # named as on GitHub

default_role = "literal"  # docstrings mark code as Markdown does
autodoc_default_options = {"members": True, "member-order": "bysource", "exclude-members": "model_config"}
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented"
python_use_unqualified_type_names = True
toc_object_entries_show_parents = "hide"

html_theme, html_title, html_show_copyright = "furo", project, False


def arrange(app: Sphinx, page: str, source: list[str]) -> None:
    """The README's table of docs is the menu, so a page that it lacks is an error. Cards are in no menu."""
    if page == root_doc:
        table = source[0].partition("\n## Docs\n")[2]
        for topic, links in re.findall(r"(?m)^\| (.+?) \| (\[.+) \|$", table):
            entries = "".join(
                f"{title} <{path}>\n" for title, path in re.findall(r"\[(.+?)\]\((.+?)\)", links)
            )
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {topic}\n\n{entries}```\n"
    elif page.startswith(("cards/", "routebench_dataset/")):
        source[0] = "---\norphan: true\n---\n" + re.sub(r"(?s)\A---\n.*?\n---\n", "", source[0])


def write_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("source-read", arrange)
    app.connect("build-finished", write_index)
