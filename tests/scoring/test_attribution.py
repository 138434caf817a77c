import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr

from routebench_dataset.errors import InputError
from routebench_dataset.results.attribution import AttributionResult
from routebench_dataset.scoring.attribution import score_attribution
from routebench_dataset.scoring.lds import GroundTruth, ceiling
from tests.scoring.planted import DOCUMENTS, MATRICES, NOISE, OWN, QUERIES, column, scores, truth
from tests.test_result_types import fits

EFFECTS, TRUTH = MATRICES["effects"], truth()


def scored(given, **more):
    return score_attribution(given, QUERIES, DOCUMENTS, **more)


@pytest.fixture(scope="module")
def result():
    return scored(scores(EFFECTS, query_log_odds=np.arange(32.0) - 20), truth=TRUTH)


def test_the_result_has_its_shape_and_the_plainly_computed_metrics(result):
    assert fits(json.loads(json.dumps(result, allow_nan=False)), AttributionResult)
    found = np.take_along_axis(OWN, np.argsort(-EFFECTS)[:, :3], axis=1).mean(axis=1)
    pairs = zip(EFFECTS @ TRUTH.masks.T, TRUTH.log_odds.mean(axis=1).T, strict=True)
    each = np.array([spearmanr(*pair)[0] for pair in pairs])
    for name, values in (("recall", found), ("lds", each)):
        assert result[name] == pytest.approx(values.mean())
        assert result["twins"][name] == pytest.approx(values[:8].mean())
        assert result["per_category"]["c2"][name] == pytest.approx(values[8:12].mean())
        # Three queries of c5 are right, and all of c6 and c7. Each category counts once.
        assert result["when_right"][name] == pytest.approx((values[21:24].mean() + values[24:].sum() / 4) / 3)
    assert (result["queries_right"], result["when_right"]["categories"]) == (11, 3)


def test_the_true_effects_pass_the_ceiling_and_reach_that_of_the_mean(result):
    assert result["ceiling"] == pytest.approx(ceiling(TRUTH))
    assert result["lds"] > result["ceiling"] + 0.05
    assert result["lds"] == pytest.approx(result["ceiling_of_mean"], abs=0.02)
    assert result["intervals"]["lead_over"]["own_documents"]["lds"][0] > 0


def test_no_order_of_the_scores_the_rows_or_the_truth_changes_anything(result):
    rng = np.random.default_rng(0)
    rows, columns = rng.permutation(32), rng.permutation(24)
    queries, documents = [QUERIES[n] for n in rows], [DOCUMENTS[n] for n in columns]
    mixed = scores(EFFECTS[rows][:, columns], queries, documents, query_log_odds=rows - 20.0)
    backwards = GroundTruth(
        TRUTH.masks[:, ::-1], TRUTH.log_odds[..., ::-1], TRUTH.train_uids[::-1], TRUTH.query_uids[::-1]
    )
    assert score_attribution(mixed, QUERIES[::-1], DOCUMENTS[::-1], truth=backwards) == result


def test_constant_scores_are_exactly_at_chance():
    result = scored(scores(np.full(OWN.shape, 0.1)), truth=TRUTH)
    assert (result["recall"], result["auc"], result["lds"]) == (1 / 8, 0.5, 0)
    assert result["lead_over"]["random"] == {"recall": 0, "auc": 0, "mrr": 0, "lds": 0, "lds_sparse": 0}


def test_repeating_a_categorys_queries_does_not_narrow_an_interval():
    once = score_attribution(scores(NOISE[::4], QUERIES[::4]))
    assert score_attribution(scores(NOISE[::4].repeat(4, axis=0)))["intervals"] == once["intervals"]


def test_the_lds_interval_shows_the_subsets_luck_even_if_all_categories_agree():
    same = replace(TRUTH, log_odds=TRUTH.log_odds[..., :1].repeat(32, axis=2))
    low, high = scored(scores(NOISE[:1].repeat(32, axis=0)), truth=same)["intervals"]["lds"]
    assert high - low > 0.2


def test_too_few_categories_give_no_interval_and_an_exact_baseline_has_no_width(result):
    assert result["when_right"]["intervals"]["lds"] is result["twins"]["intervals"]["recall"] is None
    assert result["intervals"]["baselines"]["random"]["recall"] == [1 / 8, 1 / 8]
    assert "at least 5 categories" in score_attribution(scores(OWN[:16], QUERIES[:16]))["warnings"][0]


def test_saved_answers_come_before_log_odds_unless_some_are_missing():
    given, right = scores(OWN, query_log_odds=np.ones(32)), dict.fromkeys(column(QUERIES, "id"), False)
    none_right = scored(given, right=right)
    assert (none_right["queries_right"], none_right["when_right"]) == (0, None)
    assert scored(given, right={"q0": False})["queries_right"] == 32
    assert scored(scores(OWN), right={"q0": False})["queries_right"] is None


def test_a_category_without_documents_is_left_out_with_a_warning():
    kept = OWN[0] == 0
    documents = [one for one in DOCUMENTS if one["category_id"] != "c0"]
    fewer = replace(TRUTH, masks=TRUTH.masks[:, kept], train_uids=column(documents, "id"))
    result = score_attribution(scores(OWN[:, kept], QUERIES, documents), QUERIES, documents, truth=fewer)
    assert (result["recall"], result["queries"], result["twins"]) == (1, 28, None)
    assert result["warnings"] == ["Queries left out, since no document is of their category: 4."]


def test_a_reversed_sign_and_a_thin_truth_are_warned_of():
    result = scored(scores(-OWN), truth=truth(subsets=2, shuffles=1))
    assert (result["ceiling"], result["ceiling_of_mean"], result["intervals"]["lds"]) == (None, None, None)
    for warning, words in zip(result["warnings"], ("negate", "only 2 subsets", "no ceiling"), strict=True):
        assert words in warning


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (scores(OWN[1:], QUERIES[1:]), "Missing from query_uids: 'q0'"),
        (
            replace(scores(OWN), train_uids=list(map(str, range(24)))),
            "Unknown in train_uids: '0' and 23 more",
        ),
        (replace(scores(OWN), train_func=["c0"] * 24), "puts 'd1' in the category 'c0', and it is in 'c1'"),
        (replace(scores(OWN), train_uids=[f"c/direct/{n}" for n in range(24)]), "transposed"),
    ],
)
def test_scores_for_other_ids_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        scored(given)


def test_scores_with_nothing_to_rank_are_refused():
    for categories, message in ((["c0"] * 24, "of one category"), (["x", "y"] * 12, "nothing to find")):
        with pytest.raises(InputError, match=message):
            score_attribution(replace(scores(OWN), train_func=categories))


def test_a_square_matrix_is_refused_only_if_it_makes_sense_transposed():
    queries = [query for place, query in enumerate(QUERIES) if place % 4]
    own, effects = (np.delete(matrix, np.s_[::4], axis=0) for matrix in (OWN, EFFECTS))
    with pytest.raises(InputError, match="square, and transposed"):
        score_attribution(scores(effects.T, queries))
    rng = np.random.default_rng(0)
    for matrix in (effects, -own, *(rng.normal(size=own.shape) for _ in range(30))):
        assert score_attribution(scores(matrix, queries))["queries"] == 24
