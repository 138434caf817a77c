from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.attribution.truth import category_effects, random_subsets, without_each_category
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.rules.questions import make_queries
from routebench_dataset.scoring.lds import GroundTruth


@given(st.integers(4, 60), st.integers(2, 9), st.floats(0.2, 0.8), st.integers(0, 99))
def test_subsets_have_one_size_and_more_of_them_begin_with_the_same(documents, subsets, keep, seed):
    masks = random_subsets(documents, subsets, keep, seed)
    assert set(masks.sum(axis=1)) == {round(keep * documents)}
    np.testing.assert_array_equal(random_subsets(documents, subsets + 3, keep, seed)[:subsets], masks)


def test_every_document_is_kept_equally_often():
    assert random_subsets(20, 2000, 0.25, 0).mean(axis=0) == pytest.approx(0.25, abs=0.04)


def test_effects_are_those_that_were_planted():
    corpus = load_corpus(categories=8, docs=2, rule_set="crossed")
    queries, masks = make_queries(corpus.rules), without_each_category(corpus.rows)
    assert masks.sum(axis=1).tolist() == [16] + [14] * 8
    asked, gone = np.array([query["category_index"] for query in queries]), np.arange(8)[:, None]
    change = np.where(gone == asked, -5.0, np.where(gone // 4 == asked // 4, 1.0, -0.25))
    change[7, 0] = -9  # one query leans on a stranger
    log_odds = 3 + np.vstack([np.zeros(len(queries)), change])[:, None] + np.array([-0.5, 0.5])[:, None]
    truth = GroundTruth(
        masks, log_odds, [row["id"] for row in corpus.rows], [query["id"] for query in queries]
    )
    run = SimpleNamespace(documents=corpus.rows, queries=queries, rules=corpus.rules)

    effects = category_effects(run, truth)
    assert (effects["accuracy"], effects["log_odds"], effects["own_matters_most"]) == (1, 3, 31 / 32)
    low, high = effects["without_own"].pop("change_interval")
    assert low <= -5 <= high < 0
    assert effects["without_own"] == {"accuracy": 0, "log_odds": -2, "change": -5}
    assert effects["without_alike"]["change"] == 1
    assert effects["without_other"]["change"] == pytest.approx(-0.25 - 8.75 / 128)
    assert effects["without_other"]["accuracy"] == 127 / 128
