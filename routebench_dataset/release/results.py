"""The results of `build` and `verify`."""

from typing import NotRequired, TypedDict, final

from routebench_dataset.formats import Tag
from routebench_dataset.results.routing import ContrastClaims
from routebench_dataset.results.selectivity import ConditionSummary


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


class Check(TypedDict):
    name: str
    passed: bool
    detail: str
    """What was promised or measured or, if it failed, where."""
    warning: NotRequired[bool]
    """It passes only because a published file is kept as it is."""


class Findings(TypedDict):
    checks: list[Check]
    claims: NotRequired[dict[str, dict[str, ContrastClaims]]]
    """For RouteBench, the measurements behind the checks, by config and then by contrast."""
    shortcuts: NotRequired[dict[str, ConditionSummary]]
    """For Cedar/Birch, what each answerer that has not learned the rules scores."""


class VerifiedFolder(Findings):
    passed: bool
    folder: str
    name: NotRequired[str]
    """That of the dataset or the run. A folder that holds several has none."""
    parts: NotRequired[dict[str, "VerifiedFolder"]]
    """For a folder that holds several, each by the name of its subfolder."""


class VerifyResult(Tag, VerifiedFolder):
    pass
