"""Loading rules, corpora and paraphrase banks from a built dataset, or generating them if none is given."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow.compute as pc

from routebench_dataset.errors import InputError, check_choice
from routebench_dataset.files import StrPath, validate
from routebench_dataset.progress import say
from routebench_dataset.release import Manifest, find_manifest, load_split, read_manifest
from routebench_dataset.release.manifest import MANIFEST
from routebench_dataset.rules import (
    QUEUES,
    Document,
    Paraphrase,
    RuleSet,
    default_rules,
    frame_bank,
    make_documents,
    read_rules,
)
from routebench_dataset.rules.audit import audit_bank
from routebench_dataset.rules.bank import FRAME_SOURCE, Bank
from routebench_dataset.rules.category import DEFAULT, RULE_SETS
from routebench_dataset.rules.configs import BANK_CONFIG, EDITIONS, Provenance
from routebench_dataset.rules.documents import (
    DEFAULT_WORDING,
    LAYOUTS,
    check_docs,
    check_style,
    layout_for,
)


@dataclass(frozen=True)
class Corpus:
    rules: RuleSet
    rows: list[Document]
    layout: str
    wording: str
    seed: int


def find_corpora(data: StrPath, rule_set: str | None = None) -> Manifest:
    """The manifest of a rule set's corpora. None is the default set, unless `data` holds only another."""
    if rule_set is None:
        held = _rule_sets_in(data)
        return find_manifest(data, EDITIONS[held[0] if held else DEFAULT].corpora)
    check_choice("rule set", rule_set, RULE_SETS)
    if (held := _rule_sets_in(data)) and rule_set not in held:
        raise InputError(
            f"{data} holds the {held[0]} rule set, not the {rule_set} one. "
            f"Run `routebench build corpora --rule-set {rule_set}`."
        )
    return find_manifest(data, EDITIONS[rule_set].corpora)


def load_rules(
    data: StrPath | None = None, *, categories: int | None = None, seed: int = 0, rule_set: str | None = None
) -> RuleSet:
    """The first `categories` (all by default) of the rules in `data`, or of the built-in ones."""
    if data is None:
        rules = default_rules(seed, rule_set=DEFAULT if rule_set is None else rule_set)
    else:
        rules = _stored_rules(data, find_corpora(data, rule_set), seed)
    return rules if categories is None else rules.first(categories)


def choose_rules(
    data: StrPath | None,
    categories_file: StrPath | None,
    seed: int | None,
    queues: Sequence[str] | None,
    rule_set: str | None = None,
) -> RuleSet | None:
    """The rules that these arguments name, or None if they name none."""
    drawn = (categories_file, seed, queues) != (None, None, None)
    if data is not None and drawn:
        raise InputError(f"{data} has its own rules. Leave out the categories file, the seed and the queues.")
    if data is not None:
        return load_rules(data, rule_set=rule_set)
    if rule_set is None and not drawn:
        return None
    return read_rules(categories_file, seed or 0, queues or QUEUES, DEFAULT if rule_set is None else rule_set)


def load_corpus(
    data: StrPath | None = None,
    *,
    categories: int,
    docs: int,
    seed: int = 0,
    layout: str | None = None,
    wording: str | None = None,
    rule_set: str | None = None,
) -> Corpus:
    """`categories` × `docs` documents. With `data`, they are cut from a cell at least that large.

    `layout` and `wording` default to those of `data`, and without it to `log8` and `paraphrased`.
    """
    check_docs(docs)
    check_style(layout, wording)
    if data is None:
        rules = load_rules(categories=categories, seed=seed, rule_set=rule_set)
        return make_corpus(rules, docs, seed, layout, wording)

    manifest = find_corpora(data, rule_set)
    rules = _stored_rules(data, manifest, seed).first(categories)
    cells = {
        name: made
        for name, made in read_provenance(manifest).items()
        if made.categories >= categories and (made.docs or 0) >= docs
        if layout in (None, made.layout) and wording in (None, made.wording)
        if seed in (0, manifest.configs[name].seed)
    }
    name = f"c{categories}_d{docs}"
    if not cells:
        options = {"layout": layout, "wording": wording, "rule-set": rules.name != DEFAULT and rules.name}
        asked = "".join(f" --{key} {value}" for key, value in options.items() if value)
        raise InputError(f"{data} has no such corpus. Run `routebench build corpora --config {name}{asked}`.")
    if name not in cells:
        if mix := document_mix(manifest, cells):
            raise InputError(f"{data} has no {name}, and the larger cells differ: {mix}. Build {name} there.")
        name = min(cells, key=lambda cell: manifest.configs[cell].splits["train"].rows)
    elif mix := document_mix(manifest, read_provenance(manifest)):
        say(f"Warning: the cells of {data} do not nest ({mix}), so results on them may not compare.")
    table = load_split(data, manifest.name, name, "train").data.table
    rows = table.filter((pc.field("category_index") < categories) & (pc.field("doc_index") < docs))
    made = cells[name]
    return Corpus(rules, rows.to_pylist(), str(made.layout), str(made.wording), manifest.configs[name].seed)


def make_corpus(
    rules: RuleSet, docs: int, seed: int, layout: str | None, wording: str | None, use_bank: bool = True
) -> Corpus:
    """Generate the documents. A caller that drops the rule lines needs no bank, so no frame can clash."""
    layout, wording = layout_for(rules, layout), wording or DEFAULT_WORDING
    bank = (
        frame_bank(rules, seed)
        if wording == "paraphrased" and use_bank and LAYOUTS[layout].states_rule
        else None
    )
    return Corpus(rules, make_documents(rules, docs, bank, layout, seed), layout, wording, seed)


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
    for category in rules.first(categories).categories:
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
    for _, fault in audit_bank(rows, rules, categories):
        raise InputError(f"The bank in {source} does not suit these categories ({fault}). Build another.")
    bank: Bank = {}
    for row in rows:
        bank.setdefault(row["category_id"], []).append(Paraphrase(row["id"], row["text"]))
    return bank, sorted({row["source"] for row in rows})


def holds_paid_bank(folder: Path) -> bool:
    """Whether `folder` holds a bank that was written through the API."""
    try:
        made = read_provenance(read_manifest(folder))
    except InputError:
        return False
    return any(one.bank_sources != [FRAME_SOURCE] for one in made.values())


def _stored_rules(data: StrPath, manifest: Manifest, seed: int) -> RuleSet:
    # Training on one rule set and asking about another would look like a model that learned nothing.
    if mix := rule_mix(manifest):
        raise InputError(
            f"{data} mixes rule sets ({mix}). Build it again with --overwrite and without --config, or "
            "give each its own --out."
        )
    seeds = sorted({record.seed for record in manifest.configs.values()})
    if not seeds:
        raise InputError(f"{data} holds no config. Run `routebench build corpora`.")
    if seed and seed not in seeds:
        raise InputError(f"{data} was built with seed {seeds[0]}, not {seed}. Give the data or a seed.")
    return max(read_provenance(manifest).values(), key=lambda made: made.categories).rule_set()


def _rule_sets_in(data: StrPath) -> list[str]:
    """The rule sets that a folder holds, or that a Hub id names. A Hub namespace shows none."""
    if Path(data, MANIFEST).is_file():
        names = [read_manifest(data).name]
    elif Path(data).is_dir():
        names = [path.name for path in Path(data).iterdir()]
    else:
        names = [str(data).partition("@")[0].partition("/")[2]]
    return [rule_set for rule_set, edition in EDITIONS.items() if edition.corpora in names]


def read_provenance(manifest: Manifest) -> dict[str, Provenance]:
    return {
        name: validate(Provenance, record.parameters, f"The manifest's record of {name}")
        for name, record in manifest.configs.items()
    }


def rule_mix(manifest: Manifest) -> str | None:
    """For a message: which configs hold which rule set. None if they share one."""
    made = read_provenance(manifest)
    return _mix(made, lambda name: made[name].rules_sha256)


def document_mix(manifest: Manifest, made: Mapping[str, Provenance]) -> str | None:
    """For a message: which cells differ in seed, layout, wording or bank. None if they nest."""
    cells = {name: one for name, one in made.items() if one.docs}
    return _mix(cells, lambda name: document_key(manifest, name, cells[name]))


def document_key(manifest: Manifest, name: str, made: Provenance) -> Hashable:
    """Cells with the same key were cut from the same documents."""
    record = manifest.configs[name]
    return made.rules_sha256, made.layout, made.wording, made.bank_sha256, record.seed, record.data_version


def _mix(made: Mapping[str, Provenance], key: Callable[[str], Hashable]) -> str | None:
    groups: dict[Hashable, list[str]] = {}
    for name in made:
        groups.setdefault(key(name), []).append(name)
    if len(groups) < 2:
        return None
    return " against ".join(
        ", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} others"
        for names in groups.values()
    )
