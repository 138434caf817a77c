"""The demo's lesson under five seeds of the rules, which shows how far a user's figure may be from ours.

python benchmarks/pocket_seeds.py
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from routebench_dataset import train_lora
from routebench_dataset.files import read_toml
from routebench_dataset.models.builtin import POCKET
from routebench_dataset.quickstart import POCKET_LESSON
from routebench_dataset.sweeps.recipes import recipe_path

TARGETS = {"direct": 0.8, "twins": 0.7}


def main(folder: Path) -> None:
    recipe, categories, docs, conditions = POCKET_LESSON
    settings = read_toml(recipe_path(recipe))["training"] | {"checkpoints": 0, "conditions": conditions}
    figures: dict[str, list[float]] = {name: [] for name in (*conditions, "twins")}
    for seed in range(5):
        run = train_lora(
            POCKET,
            folder / str(seed),
            categories=categories,
            docs=docs,
            data_seed=seed,
            seed=1001 + seed,
            **settings,
        )
        assert run["scores"]
        twins = run["scores"]["direct"]["twins"]
        assert twins
        for name, values in figures.items():
            values.append((run["summary"] | {"twins": twins["selectivity"]})[name] or 0.0)
    for name, values in figures.items():
        target = f" (target {TARGETS[name]})" if name in TARGETS else ""
        print(f"{name}: {min(values):.2f} to {max(values):.2f}{target}")
    sys.exit(any(min(figures[name]) < target for name, target in TARGETS.items()))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        main(Path(folder))
