"""The result of `verify`."""

from typing import NotRequired, TypedDict

from routebench_dataset.formats import Tag
from routebench_dataset.results.routing import ContrastClaims
from routebench_dataset.results.selectivity import ConditionSummary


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
