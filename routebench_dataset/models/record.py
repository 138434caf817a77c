"""`routebench.json`: what an adapter of ours was taught, so that it is asked about those rules alone."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from routebench_dataset.files import read_json, write_text
from routebench_dataset.formats import Format
from routebench_dataset.rules import RuleSet

RECORD = "routebench.json"


@dataclass(frozen=True)
class TaughtRules:
    rules: RuleSet
    """The whole rule set. Categories past the first `categories` are the untrained control."""
    categories: int

    def save(self, folder: Path) -> None:
        values = {
            "format_version": Format.TAUGHT_RULES.version,
            "categories": self.categories,
            "rules": self.rules.to_json(),
        }
        write_text(folder / RECORD, json.dumps(values))

    @classmethod
    def read(cls, path: Path) -> Self:
        values = read_json(path, Format.TAUGHT_RULES)
        return cls(RuleSet.from_json(values["rules"]), values["categories"])
