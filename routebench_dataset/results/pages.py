"""The results of `report` and `browse`."""

from typing import TypedDict

from routebench_dataset.formats import Tag


class FileRead(TypedDict):
    file: str
    """Its path inside the results folder."""
    kind: str


class NotRun(TypedDict):
    title: str
    commands: list[str]
    """To be run in the results folder."""


class ReportResult(Tag):
    page: str
    answers: dict[str, str]
    """The questions that the page opens with, each with its answer in a few sentences."""
    read: list[FileRead]
    notes: list[str]
    findings: dict[str, list[str]]
    """Questions, each with the paragraphs that answer it from the results."""
    tables: list[str]
    """The stem of each table's files. So too for `figures`."""
    figures: list[str]
    empty: list[str]
    """The sections that no result fills."""
    not_run: list[NotRun]


class BrowserResult(Tag):
    page: str
    cells: int
    categories: int
    documents: int
    episodes: int
    """One for each regime: the episode that it opens on."""
    answers: int
    methods: list[str]
    """The attribution methods whose rankings it shows."""
