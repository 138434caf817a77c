"""What the answerers that know no rule score on a run's questions."""

from functools import cache

from routebench_dataset.errors import InputError
from routebench_dataset.results.runs import LoraResult
from routebench_dataset.results.selectivity import ConditionSummary
from routebench_dataset.rules import default_rules
from routebench_dataset.rules.category import DEFAULT
from routebench_dataset.scoring.shortcuts import score_shortcuts


def shortcuts_of(run: LoraResult) -> dict[str, ConditionSummary] | None:
    """Runs of earlier releases did not store them. Their rules are drawn again, if they were built in."""
    if "shortcuts" in run or not run["scores"] or "direct" not in run["scores"]:
        return run.get("shortcuts")
    cell, asked = run["cell"], run["scores"]["direct"]["categories"]
    drawn = run.get("data_seed") or 0, cell.get("rule_set", DEFAULT), cell.get("categories", asked)
    return _of_built_in_rules(*drawn, asked, run["settings"]["rules_sha256"])


@cache
def _of_built_in_rules(
    seed: int, rule_set: str, taught: int, asked: int, fingerprint: str
) -> dict[str, ConditionSummary] | None:
    try:
        rules = default_rules(seed, rule_set=rule_set).first(taught)
    except InputError:  # a user's file may have more categories
        return None
    return score_shortcuts(rules.first(asked)) if rules.fingerprint() == fingerprint else None
