"""Render into cards/ the cards of a default build and of the crossed corpora, without their YAML headers."""

from pathlib import Path
from tempfile import TemporaryDirectory

from routebench_dataset import build
from routebench_dataset.episodes import CONFIGS
from routebench_dataset.episodes.build import DATASET
from routebench_dataset.release import read_manifest

CARDS = Path(__file__).parents[1] / "cards"


def render_cards() -> dict[str, str]:
    with TemporaryDirectory() as out:
        names = build(out=out, rows=1)["datasets"] | build("corpora", out, rule_set="crossed")["datasets"]
        cards = {
            name: Path(out, name, "README.md").read_text("utf-8").split("---\n\n", 1)[1] for name in names
        }
        # The episodes themselves take long to make, and their card needs only their counts.
        manifest = read_manifest(Path(out, DATASET.name))
    for config_name, config in manifest.configs.items():
        for name, split in config.splits.items():
            split.rows = CONFIGS[config_name].default_rows(name)
    return cards | {DATASET.name: DATASET.card(manifest).strip() + "\n"}


if __name__ == "__main__":
    CARDS.mkdir(exist_ok=True)
    for name, text in render_cards().items():
        (CARDS / f"{name}.md").write_text(text, encoding="utf-8")
