"""Reading a stored paraphrase bank, from a folder or the Hub."""

from pathlib import Path

from routebench_dataset.data.load_rules import read_provenance
from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath
from routebench_dataset.release import find_manifest, load_split, read_manifest
from routebench_dataset.rules import Paraphrase, RuleSet
from routebench_dataset.rules.bank import FRAME_SOURCE, Bank
from routebench_dataset.rules.bank_audit import audit_bank
from routebench_dataset.rules.configs import BANK_CONFIG, EDITIONS
from routebench_dataset.rules.statements import StatementChecker


def load_bank(source: StrPath, rules: RuleSet, categories: int) -> tuple[Bank, list[str]]:
    """The statements and their sources, if they are true of the first `categories` of `rules`."""
    manifest = find_manifest(source, EDITIONS[rules.name].paraphrases)
    check_choice(f"config of {source}:", BANK_CONFIG, manifest.configs)
    theirs = read_provenance(manifest)[BANK_CONFIG].rule_set()
    if theirs.queues != rules.queues:
        raise InputError(
            f"The bank in {source} was written for the queues {' and '.join(theirs.queues)}. "
            "Give those queue names, or build another bank."
        )
    # A statement may name the properties that do not matter, so all four must match.
    known = {category.id: (category.properties, category.condition(0)) for category in theirs.categories}
    needed = rules.first(categories)
    for category in needed.categories:
        if category.id not in known:
            raise InputError(
                f"The bank in {source} has no statements for {category.id}: it was written for other rules, "
                f"or for only {len(theirs)} categories. Choose configs that it covers, or build another bank."
            )
        if known[category.id] != (category.properties, category.condition(0)):
            raise InputError(
                f"The bank in {source} was written for other rules: {category.id} differs. Give its seed "
                f"({manifest.configs[BANK_CONFIG].seed}) and its categories file, or build another bank."
            )
    rows = load_split(source, manifest.name, BANK_CONFIG, "train").to_list()
    for _, fault in audit_bank(rows, needed, StatementChecker(rules)):
        raise InputError(f"The bank in {source} does not suit these categories ({fault}). Build another.")
    bank: Bank = {}
    for row in rows:
        bank.setdefault(row["category_id"], []).append(Paraphrase(row["id"], row["text"]))
    return bank, sorted({row["source"] for row in rows})


def holds_paid_bank(folder: Path) -> bool:
    try:
        made = read_provenance(read_manifest(folder))
    except InputError:
        return False
    return any(one.bank_sources != [FRAME_SOURCE] for one in made.values())
