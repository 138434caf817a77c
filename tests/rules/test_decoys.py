import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset import attribute, build, evaluate_attribution, train_lora, verify, write_browser
from routebench_dataset.rules import default_rules, make_documents
from routebench_dataset.rules.audit import audit_decoys
from routebench_dataset.rules.wording import words

RULES = default_rules(rule_set="decoys").first(8)


@given(st.integers(0, 1000))
def test_a_decoy_has_the_true_documents_words_and_none_of_its_records_shows_the_deciding_property(seed):
    rows = make_documents(RULES, 2, None, "cases_only", seed=seed)
    for true, *decoys in np.reshape(rows, (-1, 3)):
        category = RULES.categories[true["category_index"]]
        for row in (true, *decoys):
            assert sorted(words(row["text"])) == sorted(words(true["text"]))
            records = [line for line in row["text"].split("\n") if "sent to" in line]
            deciding = [any(category.condition(queue) in line for queue in (0, 1)) for line in records]
            assert deciding == [row is true] * 8
    assert list(audit_decoys(rows, RULES)) == []


@pytest.mark.parametrize(("place", "check"), [(0, "records_correct"), (1, "decoys")])
def test_verify_finds_a_swapped_queue(place, check):
    rows = make_documents(RULES, 1, None, "cases_only")
    swapped = rows[place]["text"].replace("Cedar", "#", 1).replace("Birch", "Cedar", 1).replace("#", "Birch")
    rows[place] |= {"text": swapped}
    assert {name for name, _ in audit_decoys(rows, RULES)} == {check}


def test_a_built_set_verifies_trains_and_defeats_similarity(tmp_path):
    build(None, tmp_path, configs=["c8_d1", "categories", "queries"], rule_set="decoys")
    assert verify(tmp_path / "cedar-birch-decoys")["passed"]
    run, scores = tmp_path / "run", tmp_path / "scores.npz"
    train_lora("builtin:pocket", run, data=tmp_path, categories=8, docs=1, steps=1, rank=2, conditions=[])
    attribute(run, "embedding", scores, data=tmp_path)
    result = evaluate_attribution(scores, run=run, data=tmp_path)
    assert result["documents"] == 24
    assert result["recall"] == result["baselines"]["bm25"]["recall"] == pytest.approx(1 / 3)
    assert write_browser(tmp_path / "page", tmp_path, run=run, scores=scores)["documents"] == 24
