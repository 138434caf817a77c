import io
from zipfile import ZipFile

import numpy as np
import pytest

from routebench_dataset import evaluate_attribution
from routebench_dataset.attribution.files import read_scores, write_scores
from routebench_dataset.errors import InputError
from routebench_dataset.formats import Format
from routebench_dataset.scoring.attribution_inputs import Scores

PLAIN = {
    "scores": np.arange(6, dtype=np.float32).reshape(2, 3),
    "query_uids": ["q0", "q1"],
    "train_uids": ["a", "b", "é"],
    "query_func": ["x", "y"],
    "train_func": ["x", "y", "y"],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scores.npz"


def test_a_file_of_ours_comes_back_whole_and_opens_as_catt_opens_it(path):
    written = Scores(
        **PLAIN, method="tracin", run_key="abc", dtype="bfloat16", query_log_odds=np.array([1.5, -2])
    )
    write_scores(path, written)
    np.testing.assert_equal(vars(read_scores(path)), vars(written))
    assert list(path.parent.iterdir()) == [path]
    with np.load(path, allow_pickle=False) as stored:
        assert stored["scores"].dtype == np.float32
        assert stored["format_version"] == Format.SCORES.version
        assert (stored["train_func"] == stored["query_func"][1]).tolist() == [False, True, True]


def test_a_file_of_catts_is_read_and_its_other_arrays_are_left_shut(path):
    np.savez_compressed(path, **PLAIN, method="ekfac", variant="nlo_top10", extra=np.array([{}]))
    scores = read_scores(path)
    assert (scores.method, scores.run_key, scores.train_uids) == ("ekfac nlo_top10", None, ["a", "b", "é"])


@pytest.mark.parametrize("correct", [[False, True], [0, 1]])
def test_catts_query_correct_says_which_queries_the_model_answers(path, correct):
    np.savez(path, **PLAIN, query_correct=correct)
    assert read_scores(path).answered_correctly() == {"q0": False, "q1": True}
    assert evaluate_attribution(path)["queries_right"] == 1


def test_ids_may_be_bytes_or_numbers_and_doubles_keep_their_precision(path):
    np.savez(path, scores=[[1, 1 + 1e-12]], query_uids=[b"q"], train_uids=[7, 8])
    scores = read_scores(path)
    assert (scores.query_uids, scores.train_uids) == (["q"], ["7", "8"])
    assert scores.scores[0, 0] < scores.scores[0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_uids": np.array(["a", "b", "c"], dtype=object)}, "train_uids holds Python objects"),
        ({"scores": PLAIN["scores"].T}, "transposed"),
        ({"scores": np.zeros(6)}, "must be a 2-dimensional array of float"),
        ({"scores": np.zeros((2, 3), complex)}, "must be a 2-dimensional array of float"),
        ({"scores": [[0, 0, 0], [0, np.nan, np.inf]]}, "2 of the scores .* 'q1' and the document 'b'"),
        ({"train_uids": ["a", "a", "b"]}, "train_uids repeats 'a'"),
        ({"query_func": ["x"]}, "query_func needs 2 entries"),
        ({"query_log_odds": [0, np.nan]}, "query_log_odds are NaN"),
        ({"query_correct": [0.3, 1]}, "query_correct must be true or false"),
        ({"query_correct": [True]}, "query_correct needs 2 entries"),
        ({"query_uids": None}, "no query_uids"),
        ({"format_version": Format.SCORES.version + 1, "scores": None}, "later routebench"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_cause(path, change, message):
    np.savez(path, **{name: value for name, value in (PLAIN | change).items() if value is not None})
    with pytest.raises(InputError, match=f"scores.npz: .*{message}"):
        read_scores(path)


@pytest.mark.parametrize("shape", [(10**6, 10**6), (0, 10**30), (10**30, 0), (-1, 10**30), (-1, -1)])
def test_an_oversized_matrix_is_refused_from_its_header_alone(path, shape):
    np.savez(path, query_uids=["q"], train_uids=["d"])
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": shape})
    with ZipFile(path, "a") as archive:
        archive.writestr("scores.npy", header.getvalue())
    with pytest.raises(
        InputError, match="must be a 2-dim" if -1 in shape else "The limit is 50,000,000 entries"
    ):
        read_scores(path)


def test_a_missing_or_cut_file_is_refused(path):
    with pytest.raises(InputError, match="Cannot read"):
        read_scores(path)
    write_scores(path, Scores(**PLAIN))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="damaged"):
        read_scores(path)
