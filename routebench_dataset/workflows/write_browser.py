"""`routebench browse`: a static page that shows both datasets."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

from routebench_dataset.data.load_episodes import load_episodes
from routebench_dataset.data.load_rules import (
    document_key,
    find_corpora,
    load_corpus,
    load_rules,
    read_provenance,
)
from routebench_dataset.episodes import CONFIGS
from routebench_dataset.episodes.splits import NAME as EPISODES
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.formats import Format
from routebench_dataset.release import find_manifest, load_split
from routebench_dataset.release.manifest import CARD
from routebench_dataset.report.browser import GridCell, browser_page
from routebench_dataset.report.site import PAGE, check_site, space_card, write_site
from routebench_dataset.results.pages import BrowserResult
from routebench_dataset.rules import Document
from routebench_dataset.rules.configs import DOC_COUNTS, EDITIONS

NAME = "routebench-browser"
MAX_DOCUMENTS = 50_000
EPISODE_ROWS = 60  # the first rows of a split hold every regime

Rows = list[dict[str, Any]]


def write_browser(
    out: StrPath = "browser",
    data: StrPath | None = None,
    *,
    config: str = "pairwise_tiny",
    rule_set: str | None = None,
) -> BrowserResult:
    """Write a page for browsing the corpora and episodes. It opens from disk, and `push` makes it a Space.

    Args:
        out: The folder for the page.
        data: The folder that `build` wrote, or a Hub namespace. By default, a default build is shown.
        config: The RouteBench config of which an episode of each regime is shown.
        rule_set: default or crossed. By default, the crossed one only if the data holds no other.

    Returns:
        The path of the `page`, and counts of what it holds.

    Raises:
        InputError: `out` holds something else or an edited file, or `data` holds no documents or too many.
    """
    check_choice("config", config, [name for name, own in CONFIGS.items() if "train" in own.splits])
    folder = Path(out)
    check_site(folder, NAME)
    rules = load_rules(data, rule_set=rule_set)
    cells, corpora = _default_grid(rules.name) if data is None else _stored_grid(data, rules.name)
    episodes, origin = _episodes(config, data)
    card = space_card(
        "RouteBench browser", "The Cedar/Birch corpora, and a RouteBench episode of each regime."
    )
    write_site(folder, NAME, {PAGE: browser_page(rules, cells, corpora, episodes, origin), CARD: card})
    return {
        **Format.BROWSER.tag,
        "page": str(folder / PAGE),
        "cells": len(cells),
        "categories": max(cell.categories for cell in cells),
        "documents": sum(map(len, corpora)),
        "episodes": len(episodes),
    }


def _default_grid(rule_set: str) -> tuple[list[GridCell], list[list[Document]]]:
    counts = EDITIONS[rule_set].category_counts
    cells = [GridCell(f"c{c}_d{d}", c, d, c * d, corpus=0) for c in counts for d in DOC_COUNTS]
    return cells, [load_corpus(categories=max(counts), docs=max(DOC_COUNTS), rule_set=rule_set).rows]


def _stored_grid(data: StrPath, rule_set: str) -> tuple[list[GridCell], list[list[Document]]]:
    """The cells that were built, and each document once."""
    manifest = find_corpora(data, rule_set)
    numbers: dict[Hashable, int] = {}
    cells = []
    for name, made in read_provenance(manifest).items():
        if made.docs:
            corpus = numbers.setdefault(document_key(manifest, name, made), len(numbers))
            cells.append(
                GridCell(
                    name, made.categories, made.docs, manifest.configs[name].splits["train"].rows, corpus
                )
            )
    if not cells:
        raise InputError(f"{data} holds no documents. Run `routebench build corpora --out {data}`.")

    def within(cell: GridCell, other: GridCell) -> bool:
        return other.corpus == cell.corpus and other.categories >= cell.categories and other.docs >= cell.docs

    largest = [cell for cell in cells if not any(within(cell, other) for other in cells if other != cell)]
    if (total := sum(cell.rows for cell in largest)) > MAX_DOCUMENTS:
        raise InputError(
            f"{data} has {total:,} documents, and one page holds {MAX_DOCUMENTS:,}. Browse a smaller build."
        )
    corpora: list[dict[str, Document]] = [{} for _ in numbers]
    for cell in largest:
        corpora[cell.corpus] |= {
            row["id"]: row for row in load_split(data, manifest.name, cell.name, "train").to_list()
        }
    return cells, [list(rows.values()) for rows in corpora]


def _episodes(config: str, data: StrPath | None) -> tuple[Rows, str]:
    """The first test episode of each regime, and where they come from. `data` need not hold episodes."""
    try:
        stored = data is not None and config in find_manifest(data, EPISODES).configs
    except InputError:
        stored = False
    first: dict[tuple[str, str], dict[str, Any]] = {}
    for row in load_episodes(config, "test", data if stored else None, EPISODE_ROWS).to_list():
        first.setdefault((row["contrast"], row["regime"]), row)
    return list(first.values()), f"{config}, from {'this release' if stored else 'a default build'}"
