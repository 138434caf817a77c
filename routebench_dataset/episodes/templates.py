"""The surfaces that an episode is shown in. A template is a layout inside a wrapper: `lines.bare`.

Every number follows its column's label (`x3`, `y`), and no other digit appears. So one parser reads all the
templates, and a tokenizer can make one token of each labelled number.
"""

from dataclasses import dataclass
from itertools import product


@dataclass(frozen=True)
class Layout:
    """How a row is spelt: `open x1 assign 0.12 between x2 assign 0.34 answer y assign 0.56 close`."""

    assign: str
    between: str
    answer: str
    open: str = ""
    close: str = "\n"
    number: str = "%.{decimals}f"

    @property
    def gap(self) -> str:
        """The space before y's value. It opens the completion, as subword tokenizers expect."""
        return " " * self.assign.endswith(" ")


@dataclass(frozen=True)
class Wrapper:
    """The words before the support, before each support row, and before the query."""

    header: str = ""
    example: str = ""
    query: str = ""


SEEN_LAYOUTS = {
    "lines": Layout("=", " ", " "),
    "commas": Layout("=", ", ", " -> "),
    "pipes": Layout(": ", " | ", " | "),
    "brackets": Layout("=", ",", ",", open="[", close="] "),
}
UNSEEN_LAYOUTS = {
    "signed": Layout("=", "; ", " => ", number="%+.{decimals}f"),
    "padded": Layout("=", "\t", "\t", number="%.{longer}f"),
    "scientific": Layout(": ", " / ", " // ", open="{", close="}\n", number="%.{longer}e"),
}
SEEN_WRAPPERS = {
    "bare": Wrapper(),
    "examples": Wrapper("Examples:\n", "", "Query:\n"),
    "predict": Wrapper("Predict the last output.\n", "Row ", "Row "),
}
UNSEEN_WRAPPERS = {
    "readings": Wrapper("Sensor readings follow.\n", "Reading ", "Pending "),
    "ledger": Wrapper("Complete this ledger.\n", "Entry ", "Unfinished entry "),
    "trials": Wrapper("Laboratory notebook\n", "Trial ", "Forecast "),
}
PROSE = {
    "prose.plain": (
        Layout(" is ", ", ", ", the output ", close=".\n"),
        Wrapper("Each sentence describes one example of the same hidden rule.\n", "When ", "When "),
    ),
    "prose.recorded": (
        Layout(" was ", " and ", ", and the result ", close=". "),
        Wrapper("We kept a record of one process. ", "On one occasion ", "On the last occasion "),
    ),
    "prose.supposed": (
        Layout(" equals ", ", ", "; it follows that ", close=".\n"),
        Wrapper("Work out the pattern, then finish the last sentence.\n", "Suppose ", "Now suppose "),
    ),
}


def _crossed(layouts: dict[str, Layout], wrappers: dict[str, Wrapper]) -> dict[str, tuple[Layout, Wrapper]]:
    return {f"{a}.{b}": (layouts[a], wrappers[b]) for a, b in product(layouts, wrappers)}


SEEN = tuple(_crossed(SEEN_LAYOUTS, SEEN_WRAPPERS))
TEMPLATES = _crossed(SEEN_LAYOUTS | UNSEEN_LAYOUTS, SEEN_WRAPPERS | UNSEEN_WRAPPERS) | PROSE


def alternatives(template_id: str, surface: str) -> list[str]:
    """The templates that may stand in for a seen one on another surface."""
    layout, wrapper = template_id.split(".")
    return {
        "template": [other for other in SEEN if other != template_id],
        "format": [f"{other}.{wrapper}" for other in UNSEEN_LAYOUTS],
        "lexical": [f"{layout}.{other}" for other in UNSEEN_WRAPPERS],
        "prose": list(PROSE)[:1],
        "paraphrase": list(PROSE)[1:],
    }[surface]
