"""Is a stored bank true of a rule set? `verify` reports on this, and a build refuses a bank that fails."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from routebench_dataset.rules.bank import FRAME_SOURCE, STATEMENTS, BankRow, frame_statements, stated_rule
from routebench_dataset.rules.category import RuleSet
from routebench_dataset.rules.statements import StatementChecker

BANK_CHECKS = {
    "coverage": f"each category has {STATEMENTS} statements with ids of their own",
    "rule": "each row's rule is its category's",
    "direction": "frames are filled the right way round, and other statements are marked as read cold",
    "placeholder": "each statement names the item as {noun}",
    "both_directions": "each names both queues",
    "plain_text": "each is one line without markup",
    "length": "none is too short or too long",
    "duplicate": "none repeats another of its category",
    "outcome_wording": "none uses the records' outcome wording",
    "held_out_noun": "none uses a held-out noun",
}
COLD_READ = "cold_read"


def audit_bank(
    rows: Sequence[BankRow], rules: RuleSet, checker: StatementChecker
) -> Iterator[tuple[str, str]]:
    """Each fault in the statements of the categories of `rules`, as a key of `BANK_CHECKS` and a message."""
    by_category = defaultdict(list)
    for row in rows:
        by_category[row["category_id"]].append(row)
    for category in rules.categories:
        own = by_category[category.id]
        ids = {row["id"] for row in own}
        if not len(own) == len(ids) == STATEMENTS:
            yield "coverage", f"{category.id} has {len(own)} statements with {len(ids)} ids"
        true_frames = frame_statements(category, rules.queues)
        for number, row in enumerate(own):
            faults = checker.faults(row["text"], category, [earlier["text"] for earlier in own[:number]])
            if row["rule"] != stated_rule(category, rules.queues):
                faults["rule"] = "it states another rule"
            if row["source"] == FRAME_SOURCE and row["text"] not in true_frames:
                faults["direction"] = "it is not a frame filled with this rule"
            elif row["source"] != FRAME_SOURCE and COLD_READ not in row["checks"]:
                faults["direction"] = "it was never read cold"
            yield from ((check, f"{row['id']}: {cause}") for check, cause in faults.items())
