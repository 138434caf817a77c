"""The results of `build`, and of the three functions that it calls."""

from typing import NotRequired, TypedDict, final

from routebench_dataset.formats import Tag


class BuiltDataset(TypedDict):
    name: str
    folder: str
    configs: dict[str, dict[str, int]]
    """The rows of each split that this build wrote, by config."""
    rows: int
    bytes: int


@final
class BuiltEpisodes(BuiltDataset):
    pass


@final
class BuiltCorpora(BuiltDataset):
    paraphrases: list[str]
    """The sources of the statements in its documents."""
    warnings: list[str]


@final
class BuiltParaphrases(BuiltDataset):
    """The calls and the tokens are what this run spent or, in a dry run, would spend."""

    writer: str
    dry_run: bool
    calls: int
    input_tokens: int
    output_tokens: int
    # With the API:
    model: NotRequired[str]
    journal: NotRequired[str]
    rejects: NotRequired[int]
    calls_at_most: NotRequired[int]
    """In a dry run, the calls if every round of replacements is needed."""


class SpendingEstimate(TypedDict):
    calls: int
    calls_at_most: int
    input_tokens: int
    output_tokens: int


BuiltPart = BuiltEpisodes | BuiltParaphrases | BuiltCorpora


class BuildResult(Tag):
    out: str
    datasets: dict[str, BuiltPart]
    """By name."""
