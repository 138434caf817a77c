from builders.cards import CARDS, render_cards


def test_the_committed_cards_are_fresh():
    committed = {path.stem: path.read_text(encoding="utf-8") for path in CARDS.glob("*.md")}
    assert committed == render_cards(), "Run `make cards`."
