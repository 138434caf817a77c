"""The cards of the two Cedar/Birch datasets. They describe what the manifest says that the folder holds."""

import re
import textwrap
from pathlib import Path
from typing import Any

from routebench_dataset.data.load_rules import document_mix, read_provenance, rule_mix
from routebench_dataset.release import Manifest
from routebench_dataset.rules.bank import FRAME_SOURCE
from routebench_dataset.rules.configs import BANK_CONFIG
from routebench_dataset.templating import render_template


def corpora_card(manifest: Manifest) -> str:
    made = read_provenance(manifest)
    cells = {name: one for name, one in made.items() if one.docs}
    shown = "c25_d5" if "c25_d5" in made else next(iter(cells or made))
    return _render(
        "corpora",
        manifest,
        made=made,
        shown=shown,
        queues=made[shown].rule_set().queues,
        origins={one.origin for one in made.values()},
        sources=sorted({source for one in cells.values() for source in one.bank_sources}),
        rule_mix=rule_mix(manifest),
        document_mix=document_mix(manifest, made),
    )


def paraphrases_card(manifest: Manifest) -> str:
    made = read_provenance(manifest)[BANK_CONFIG]
    record = manifest.configs[BANK_CONFIG]
    return _render("paraphrases", manifest, made=made, record=record, queues=made.rule_set().queues)


def _render(name: str, manifest: Manifest, **values: Any) -> str:
    # Users' words stay text: escaped in a sentence, and indented as a block, which no fence can end.
    return render_template(
        Path(__file__).with_name("templates") / f"{name}-card.md.jinja",
        {"manifest": manifest, "frame_source": FRAME_SOURCE} | values,
        text=lambda text: re.sub(r"([\\`*_{}\[\]<>#|~&$!])", r"\\\1", text),
        block=lambda text: textwrap.indent(text, "    "),
    )
