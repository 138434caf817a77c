"""Rules, banks and documents for a command: from a built dataset, or made on the spot."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from routebench_dataset.errors import InputError, check_choice, check_integer
from routebench_dataset.files import StrPath, validate
from routebench_dataset.progress import say
from routebench_dataset.release import Manifest, find_manifest, load_split, read_manifest
from routebench_dataset.release.manifest import MANIFEST
from routebench_dataset.results.selectivity import ContextSettings
from routebench_dataset.rules import (
    LAYOUTS,
    QUEUES,
    WORDINGS,
    Document,
    Paraphrase,
    Question,
    RuleSet,
    default_rules,
    frame_bank,
    make_documents,
    read_rules,
)
from routebench_dataset.rules.bank import FRAME_SOURCE, Bank, StatementChecker, audit_bank
from routebench_dataset.rules.category import CROSSED, DEFAULT, RULE_SETS
from routebench_dataset.rules.configs import BANK_CONFIG, EDITIONS, Provenance
from routebench_dataset.rules.documents import (
    DEFAULT_LAYOUT,
    DEFAULT_WORDING,
    MAX_DOCS,
    check_docs,
    check_style,
)
from routebench_dataset.rules.questions import SCOPES, in_context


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
        options = {"layout": layout, "wording": wording, "rule-set": rules.name == CROSSED and CROSSED}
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
    layout, wording = layout or DEFAULT_LAYOUT, wording or DEFAULT_WORDING
    bank = frame_bank(rules, seed) if wording == "paraphrased" and use_bank else None
    return Corpus(rules, make_documents(rules, docs, bank, layout, seed), layout, wording, seed)


def read_provenance(manifest: Manifest) -> dict[str, Provenance]:
    return {
        name: validate(Provenance, record.parameters, f"The manifest's record of {name}")
        for name, record in manifest.configs.items()
    }


def rule_mix(manifest: Manifest) -> str | None:
    """How the configs divide between rule sets, or None if they share one."""
    made = read_provenance(manifest)
    return _mix(made, lambda name: made[name].rules_sha256)


def document_mix(manifest: Manifest, made: Mapping[str, Provenance]) -> str | None:
    """How cells divide between seeds, layouts, wordings and banks, or None if they nest."""
    cells = {name: one for name, one in made.items() if one.docs}
    return _mix(cells, lambda name: document_key(manifest, name, cells[name]))


def document_key(manifest: Manifest, name: str, made: Provenance) -> Hashable:
    """Cells with the same key were cut from the same documents."""
    record = manifest.configs[name]
    return made.rules_sha256, made.layout, made.wording, made.bank_sha256, record.seed, record.data_version


def _rule_sets_in(data: StrPath) -> list[str]:
    """Those that a folder holds, or that a Hub id names. A Hub namespace shows none."""
    if Path(data, MANIFEST).is_file():
        names = [read_manifest(data).name]
    elif Path(data).is_dir():
        names = [path.name for path in Path(data).iterdir()]
    else:
        names = [str(data).partition("@")[0].partition("/")[2]]
    return [rule_set for rule_set, edition in EDITIONS.items() if edition.corpora in names]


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


DEFAULT_DOCS = 3


@dataclass(frozen=True)
class Context:
    """A layout or wording of None means that of the release, or else the default."""

    scope: str
    docs: int
    layout: str | None
    wording: str | None
    rule_line: bool

    def corpus(self, rules: RuleSet, data: StrPath | None, seed: int) -> Corpus:
        """The documents of a corpus of these rules and this seed. With `data`, the rules must be its own."""
        if data is not None:
            count = rules.categories[-1].index + 1
            return load_corpus(
                data,
                categories=count,
                docs=self.docs,
                layout=self.layout,
                wording=self.wording,
                rule_set=rules.name,
            )
        layout, wording = self.layout or DEFAULT_LAYOUT, self.wording or DEFAULT_WORDING
        bank = frame_bank(rules, seed) if wording == "paraphrased" and self.rule_line else None
        return Corpus(rules, make_documents(rules, self.docs, bank, layout, seed), layout, wording, seed)

    def as_taught(self, taught: "Any", seed: int | None) -> tuple["Context", int]:
        """It and the seed, with what the user has left open taken from the model's training documents."""
        if (known := taught.documents) is None:
            needed = {
                "seed": seed,
                "layout": self.layout,
                "wording": self.wording or not self.rule_line or None,
            }
            if missing := [f"--{name}" for name, value in needed.items() if value is None]:
                raise InputError(
                    "This model does not record how its documents were made. "
                    f"Give its {' and '.join(missing)}, or its --data."
                )
            return self, seed or 0
        filled = replace(self, layout=self.layout or known.layout, wording=self.wording or known.wording)
        return filled, known.seed if seed is None else seed

    def before(self, questions: Sequence[Question], corpus: Corpus) -> list[Question]:
        return in_context(questions, corpus.rows, self.scope, self.rule_line)

    def settings(self, corpus: Corpus) -> ContextSettings:
        return {
            "scope": self.scope,
            "docs": self.docs,
            "layout": corpus.layout,
            "wording": corpus.wording,
            "rule_line": self.rule_line,
        }


def choose_context(
    context: str | None = None,
    context_docs: int | None = None,
    layout: str | None = None,
    wording: str | None = None,
    no_rule_line: bool = False,
) -> Context | None:
    """The context that these arguments of `evaluate_rules` name, or None if they name none."""
    if context is None:
        details = {"context_docs": context_docs, "layout": layout, "wording": wording}
        for name, value in (details | {"no_rule_line": no_rule_line or None}).items():
            if value is not None:
                raise InputError(f"{name} has no effect without documents. Add --context own, or all.")
        return None
    check_choice("context", context, SCOPES)
    docs = DEFAULT_DOCS if context_docs is None else context_docs
    check_integer("The number of documents in context", docs, 1, MAX_DOCS)
    check_choice("layout", layout or DEFAULT_LAYOUT, LAYOUTS)
    check_choice("wording", wording or DEFAULT_WORDING, WORDINGS)
    if wording is not None and no_rule_line:
        raise InputError("The wording is that of the rule line, so it has no effect without one.")
    return Context(context, docs, layout, wording, not no_rule_line)
