"""Category files to checked rule sets: our TOML, a spreadsheet's CSV, or CATT's `rules.jsonl`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.rules.category import (
    BUILT_IN,
    CROSSED,
    DEFAULT,
    OWN_FILE,
    PUBLISHED,
    QUEUES,
    RULE_SETS,
    RuleSet,
)
from routebench_dataset.rules.crossed import cross
from routebench_dataset.rules.draw import draw_rules
from routebench_dataset.rules.guarantees import check_queues, find_faults
from routebench_dataset.rules.read.catt import read_catt
from routebench_dataset.rules.read.entries import link_twins, read_toml_entries
from routebench_dataset.rules.read.sheet import read_sheet

BUILT_IN_FILE = Path(__file__).parents[1] / "data" / "categories.toml"
READERS = {".toml": read_toml_entries, ".csv": read_sheet, ".tsv": read_sheet, ".jsonl": read_catt}
MAX_CATEGORIES = 5000
FAULTS_SHOWN = 5


@cache
def default_rules(seed: int = 0, queues: tuple[str, str] = QUEUES, rule_set: str = DEFAULT) -> RuleSet:
    """Draw rules for the built-in categories.

    Args:
        seed: Draws each category's rule and its held-out assignments.
        queues: The two queue names.
        rule_set: default, or crossed: groups of four categories that only their nouns tell apart.

    Returns:
        All the built-in categories.

    Raises:
        InputError: The seed is negative, the rule set is unknown, or the queue names clash with each other or
            with a category.
    """
    return read_rules(None, seed, queues, rule_set)


def read_rules(
    file: StrPath | None, seed: int = 0, queues: Sequence[str] = QUEUES, rule_set: str = DEFAULT
) -> RuleSet:
    """Read categories, and draw whatever they leave open.

    Args:
        file: Our TOML, a spreadsheet's CSV or TSV, or CATT's `rules.jsonl`. None is the built-in categories.
        seed: Draws each rule and split that the file does not fix.
        queues: The two queue names.
        rule_set: default, or crossed, which regroups the built-in categories and takes no file.

    Returns:
        The categories, in the file's order.

    Raises:
        InputError: The file cannot be read, or a category breaks a guarantee. The message names its row.
    """
    if isinstance(seed, bool) or not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number, 0 or more, not {seed!r}.")
    check_choice("rule set", rule_set, RULE_SETS)
    if rule_set == CROSSED and file is not None:
        raise InputError("The crossed rule set is made of the built-in categories. Leave out the file.")
    path = BUILT_IN_FILE if file is None else Path(file)
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"Cannot tell the format of {path}. Save it as one of: {', '.join(READERS)}.")
    entries = link_twins(reader(path))
    if not 1 <= len(entries) <= MAX_CATEGORIES:
        raise InputError(f"{path} has {len(entries)} categories. Give from 1 to {MAX_CATEGORIES}.")
    origin = BUILT_IN if file is None else PUBLISHED if reader is read_catt else OWN_FILE
    rules = replace(draw_rules(entries, seed, check_queues(queues)), origin=origin)
    if rule_set == CROSSED:
        rules = cross(rules, seed)

    faults = [fault for fault in find_faults(rules) if not fault.waived]
    if faults and file is None:
        raise InputError(f"The queue names clash with a built-in category ({faults[0]}). Choose others.")
    if faults:
        lines = [f"{entries[fault.category.index].where}: {fault.cause}." for fault in faults[:FAULTS_SHOWN]]
        more = [f"And {len(faults) - FAULTS_SHOWN} more."] if len(faults) > FAULTS_SHOWN else []
        raise InputError("\n".join(lines + more))
    return rules
