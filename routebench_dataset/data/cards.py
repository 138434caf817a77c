"""The cards of the Cedar/Birch datasets. They describe what the manifest says that the folder holds."""

import re
import textwrap
from pathlib import Path
from typing import Any

from routebench_dataset.citation import CATT, with_citation
from routebench_dataset.data.load_rules import document_mix, read_provenance, rule_mix
from routebench_dataset.release import Manifest
from routebench_dataset.rules.bank import FRAME_SOURCE
from routebench_dataset.rules.category import CROSSED, RuleSet
from routebench_dataset.rules.configs import BANK_CONFIG, EDITIONS
from routebench_dataset.templating import render_template


def corpora_card(manifest: Manifest) -> str:
    made = read_provenance(manifest)
    cells = {name: one for name, one in made.items() if one.docs}
    usual = (f"c{one.category_counts[0]}_d5" for one in EDITIONS.values() if one.corpora == manifest.name)
    shown = next(name for name in (*usual, *cells, *made) if name in made)
    return _render(
        "corpora",
        manifest,
        made=made,
        shown=shown,
        rules=made[shown].rule_set(),
        origins={one.origin for one in made.values()},
        sources=sorted({source for one in cells.values() for source in one.bank_sources}),
        rule_mix=rule_mix(manifest),
        document_mix=document_mix(manifest, made),
    )


def paraphrases_card(manifest: Manifest) -> str:
    made = read_provenance(manifest)[BANK_CONFIG]
    record = manifest.configs[BANK_CONFIG]
    return _render("paraphrases", manifest, made=made, record=record, rules=made.rule_set())


def _render(name: str, manifest: Manifest, rules: RuleSet, **values: Any) -> str:
    values |= {"queues": rules.queues, "edition": EDITIONS[rules.name], "crossed": rules.name == CROSSED}
    # Users' words stay text: escaped in a sentence, and indented as a block, which no fence can end.
    card = render_template(
        Path(__file__).with_name("templates") / f"{name}-card.md.jinja",
        {"manifest": manifest, "frame_source": FRAME_SOURCE} | values,
        text=lambda text: re.sub(r"([\\`*_{}\[\]<>#|~&$!])", r"\\\1", text),
        block=lambda text: textwrap.indent(text, "    "),
    )
    return with_citation(card, CATT)
