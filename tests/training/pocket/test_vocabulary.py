import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.rules import CONDITIONS, default_rules, frame_bank, make_documents, make_questions
from routebench_dataset.training.pocket.vocabulary import Lexicon, make_tokenizer, property_slots


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer()


@given(st.text(st.characters(exclude_categories=["Cs"])))
def test_any_text_comes_back_as_it_was(tokenizer, text):
    assert tokenizer.decode(tokenizer(text, split_special_tokens=True)["input_ids"]) == text


def test_a_phrase_is_a_token_only_as_whole_words(tokenizer):
    assert len(tokenizer(" is not wet")["input_ids"]) == 1
    assert tokenizer.tokenize(" is wetter")[0] == "Ġis"


def test_no_word_of_a_corpus_or_a_question_is_spelt_out(tokenizer):
    rules = default_rules(3)
    texts = [document["text"] for document in make_documents(rules, 10, frame_bank(rules))]
    texts += [question["prompt"] for question in make_questions(rules.first(5), CONDITIONS)]
    splitter = tokenizer.backend_tokenizer.pre_tokenizer
    assert {piece for text in texts for piece, _ in splitter.pre_tokenize_str(text)} <= set(
        tokenizer.get_vocab()
    )


def test_a_categorys_eight_rules_have_eight_codes(tokenizer):
    slots, lexicon = property_slots(), Lexicon.of(tokenizer)
    for category in default_rules().categories:
        assert sorted(slots[item] for item in category.properties) == [0, 1, 2, 3]
        assert lexicon.rule_code(category) @ lexicon.rule_code(category.reversed()) == -1
    assert not lexicon.rule_code(None).any()
