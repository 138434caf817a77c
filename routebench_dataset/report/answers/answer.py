"""What an answer holds, and the wording that all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from routebench_dataset.report.chart import Chart
from routebench_dataset.report.table import Number
from routebench_dataset.rules.wording import join_phrases

NOT_MEASURED = "Not measured."
MOST_NAMES = 3


@dataclass(frozen=True)
class Answer:
    headline: str
    """A few words, such as `Yes.`"""
    sentence: str
    evidence: list[tuple[str, str]] = field(default_factory=list)
    """Each a lead, and sentences that give the figures."""
    chart: Chart | None = None


def spoken(figure: Number | float, digits: int = 0) -> str:
    """For a sentence: rounded, and with a true minus sign."""
    return f"{figure.value if isinstance(figure, Number) else figure:z.{digits}f}".replace("-", "−")


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def some_names(names: Sequence[str]) -> str:
    """In quotation marks, since a label may hold commas."""
    quoted = [f"“{name}”" for name in names]
    if len(names) > MOST_NAMES + 1:
        quoted[MOST_NAMES:] = [f"{len(names) - MOST_NAMES} more"]
    return join_phrases(quoted)
