from pathlib import Path

from routebench_dataset.episodes import Settings, settings_for
from routebench_dataset.episodes.build import card


def config(name, settings=None):
    parameters = {"settings": settings_for(name, settings).model_dump(mode="json")}
    splits = {"test": {"rows": 4800}}
    return {"summary": "", "seed": 7, "data_version": "1", "splits": splits, "parameters": parameters}


def test_the_card_gives_each_config_its_own_settings():
    text = card(
        {
            "shots": config("shots"),
            "four_way": config("four_way", Settings(noise=0.5)),
            "nuisance": config("nuisance"),
        }
    )
    assert "| Setting | shots, nuisance | four_way |\n|---|---|---|\n| `dimensions` | 24 | 24 |\n" in text
    assert "| `noise` | 0.1 | 0.5 |\n| `nonzeros` | 2, 4 | 2, 4 |" in text
    assert 'load_dataset("routebench", "shots")' in text


def test_the_card_and_the_docs_give_the_same_measurements():
    measured = card({"pairwise": config("pairwise")}).partition("## Measured")[2]
    rows = {line for line in measured.splitlines() if line.startswith("|")}
    pages = [Path(__file__).parents[2] / "docs" / name for name in ("results.md", "routebench.md")]
    assert len(rows) > 20
    assert rows <= {line for page in pages for line in page.read_text(encoding="utf-8").splitlines()}
