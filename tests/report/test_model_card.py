import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from routebench_dataset.cards import markdown_text
from routebench_dataset.sweeps.cards import model_card
from tests.report.stored import RELEASED_RUNS


@given(st.text("a <>[]()*_`|\\&#!~\n", min_size=1))
def test_users_words_stay_text_in_a_card(words):
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(f"| h |\n|---|\n| x{markdown_text(words)} |")
    )
    (cell,) = [token for token in tokens if token.type == "inline"][1:]
    assert [(child.type, child.content) for child in cell.children] == [
        ("text", "x" + " ".join(words.split()))
    ]


@pytest.mark.parametrize("base", ["builtin:pocket", "org/base"])
def test_a_card_says_when_its_base_is_a_model_organism(base):
    run = json.loads((RELEASED_RUNS / "lora" / "result.json").read_text(encoding="utf-8"))
    run["settings"]["model"] = base
    assert ("model organism" in model_card("org/runs", [run], [run])) == (base == "builtin:pocket")
