import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from routebench_dataset import InputError, build, load_run, push, retrain, train_lora
from routebench_dataset.attribution.results import RetrainResult
from routebench_dataset.attribution.retrain import Retrainer, RetrainJob
from routebench_dataset.attribution.stored_run import open_run
from routebench_dataset.attribution.truth import TruthFile, truth_files
from routebench_dataset.locks import locked
from routebench_dataset.models.base import ForcedChoice
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.training.lora.base import release_base
from routebench_dataset.training.runtime import LoraRuntime
from tests.log_odds import log_odds
from tests.test_result_types import fits

SETTINGS = {"categories": 2, "docs": 2, "steps": 3, "batch_size": 2, "rank": 4, "learning_rate": 1e-2}


def train(folder, **more):
    text = folder.with_suffix(".txt")
    text.write_text("The chair is painted.")
    train_lora("builtin:pocket", folder, conditions=[], perplexity_text=text, **SETTINGS | more)
    return folder


def saved_log_odds(folder, queries):
    model = LocalModel(*load_run(folder), name="run")
    with torch.no_grad():
        return [log_odds(model, query).item() for query in queries]


def read_truth(run):
    return truth_files(run)[0].finished()


@pytest.fixture(scope="module")
def retrained(tmp_path_factory):
    folder = train(tmp_path_factory.mktemp("retrain") / "run", data_seed=3)
    retrain(folder, 3, shuffles=2)
    return folder


@pytest.fixture
def run(retrained, tmp_path):
    return shutil.copytree(retrained, tmp_path / "run")


@pytest.fixture
def counted(monkeypatch):
    """The retrainings that are made, as (mask, shuffle)."""
    calls, real = [], Retrainer.log_odds
    monkeypatch.setattr(Retrainer, "log_odds", lambda self, *asked: calls.append(asked) or real(self, *asked))
    return calls


@pytest.mark.parametrize("shuffle", [0, 1])
def test_a_retraining_is_the_run_that_train_lora_makes_with_that_mask(retrained, tmp_path, shuffle):
    stored = open_run(retrained)
    truth = read_truth(stored)
    masked = [name for name, kept in zip(truth.train_uids, truth.masks[1], strict=True) if not kept]
    again = train(tmp_path / "again", data_seed=3, mask=masked, seed=1001 + shuffle, init_seed=shuffle)
    assert truth.log_odds[1, shuffle] == pytest.approx(saved_log_odds(again, stored.queries), abs=1e-4)


def test_a_masked_run_in_bfloat16_with_trained_embeddings_is_retrained_as_it_was_trained(retrained, tmp_path):
    first, *others = (document["id"] for document in open_run(retrained).documents)
    folder = train(tmp_path / "run", data_seed=3, mask=[first], dtype="bfloat16", train_embeddings=True)
    stored = open_run(folder)
    assert [document["id"] for document in stored.documents] == others
    retrained_whole = Retrainer(stored, LoraRuntime(), tmp_path).log_odds(np.ones(3, bool), 0)
    release_base()
    answers = LocalModel(*load_run(folder, dtype="bfloat16"), name="run").choose(
        [*map(ForcedChoice.of, stored.queries)]
    )
    assert abs(retrained_whole) == pytest.approx(
        [abs(one.scores[0] - one.scores[1]) for one in answers], abs=1e-4
    )


def test_only_masks_and_log_odds_are_kept(retrained):
    assert [path.name for path in (retrained / "retrained").iterdir()] == ["subsets.npz"]


def test_more_subsets_add_to_the_file_and_fewer_take_nothing_away(run, counted, cli):
    before = read_truth(open_run(run))
    result = cli("retrain", run, "--subsets", 4, "--shuffles", 1, "--json").json()
    assert fits(result, RetrainResult)
    assert (result["finished"], result["shuffles"], len(counted)) == (4, 2, 2)
    assert "4 of 4 subsets" in cli("retrain", run, "--subsets", 2, "--shuffles", 2).out
    assert len(counted) == 2
    np.testing.assert_array_equal(read_truth(open_run(run)).log_odds[:3], before.log_odds)


def test_a_worker_passes_over_a_held_subset_and_an_interrupted_one_resumes(run, counted):
    stored = open_run(run)
    whole, file = read_truth(stored), TruthFile(stored, run / "retrained" / "subsets.npz")
    for subset in (0, 2):
        file.add(subset, 1, np.nan)
    with locked(file.lock(0)):
        RetrainJob(run, None, None, file.path, LoraRuntime()).work(wait=False)
    assert read_truth(stored).subsets == 2
    retrain(run, 3, shuffles=2)
    assert len(counted) == 2
    np.testing.assert_array_equal(read_truth(stored).log_odds, whole.log_odds)


def test_workers_that_write_at_once_lose_nothing(run):
    stored = open_run(run)
    file = TruthFile(stored, run / "retrained" / "subsets.npz")
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda place: file.add(*divmod(place, 2), place), range(6)))
    assert file.read()[1].mean(axis=2).ravel().tolist() == list(range(6))


def test_each_category_is_left_out_in_turn_beside_the_whole_run(run, cli):
    shown = cli("retrain", run, "--by-category", "--shuffles", 1).out
    assert "The query's own category" in shown
    result, stored = retrain(run, by_category=True, shuffles=1), open_run(run)
    assert fits(json.loads(json.dumps(result)), RetrainResult)
    assert result["effects"]["log_odds"] == pytest.approx(
        np.mean(saved_log_odds(run, stored.queries)), abs=1e-4
    )


def test_the_ground_truth_is_pushed_with_the_run(run, hub):
    push(run, "user/run")
    from_hub, here = read_truth(open_run("user/run")), read_truth(open_run(run))
    np.testing.assert_array_equal(from_hub.log_odds, here.log_odds)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "either --subsets N"),
        ({"subsets": 3, "by_category": True}, "either --subsets N"),
        ({"by_category": True, "keep": 0.5}, "leave out --keep"),
        ({"subsets": 10**9}, "less than or equal to 10000"),
        ({"subsets": 3, "keep": 0.05}, "keeps 0 of 4 documents"),
        ({"subsets": 3, "seed": 1}, "holds other subsets"),
        ({"subsets": 3, "workers": 0}, "1 or more"),
    ],
)
def test_bad_arguments_leave_the_file_as_it_was(run, arguments, cause):
    before = (run / "retrained" / "subsets.npz").read_bytes()
    with pytest.raises(InputError, match=cause):
        retrain(run, **arguments)
    assert (run / "retrained" / "subsets.npz").read_bytes() == before


def test_another_runs_truth_and_other_documents_are_refused(retrained, tmp_path):
    build("corpora", tmp_path / "data", configs=["c2_d2"], seed=5)
    other = train(
        tmp_path / "other", data=tmp_path / "data", leave_out=open_run(retrained).documents[0]["id"]
    )
    assert len(open_run(other, data=tmp_path / "data").documents) == 3
    with pytest.raises(InputError, match=r"seed 5, not 3|other documents"):
        open_run(retrained, data=tmp_path / "data")
    shutil.copytree(retrained / "retrained", other / "retrained")
    with pytest.raises(InputError, match="made for another run"):
        read_truth(open_run(other, data=tmp_path / "data"))
