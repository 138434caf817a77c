from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from routebench_dataset.report.model_card import markdown_text


@given(st.text("a <>[]()*_`|\\&#!~\n", min_size=1))
def test_users_words_stay_text_in_a_card(words):
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(f"| h |\n|---|\n| x{markdown_text(words)} |")
    )
    (cell,) = [token for token in tokens if token.type == "inline"][1:]
    assert [(child.type, child.content) for child in cell.children] == [
        ("text", "x" + " ".join(words.split()))
    ]
