import numpy as np
import pytest
import torch

from routebench_dataset import InputError, attribute, evaluate_attribution, push, train_lora
from routebench_dataset.attribution.files import read_scores
from routebench_dataset.attribution.results import AttributeResult
from routebench_dataset.models.hf import pretrained
from routebench_dataset.rules import default_rules
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.rules.questions import make_queries
from tests.test_result_types import fits
from tests.tiny import ARCHITECTURES, save_tiny


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("attribute")
    (folder / "text.txt").write_text("The chair was sent to Cedar.", encoding="utf-8")
    settings = {"steps": 2, "batch_size": 2, "rank": 2, "warmup": 0, "perplexity_text": folder / "text.txt"}
    train_lora("builtin:pocket", folder / "run", categories=2, docs=2, conditions=[], **settings)
    return folder / "run"


def test_the_file_names_every_query_and_document(run, cli, tmp_path):
    out = tmp_path / "new" / "scores.npz"
    result = cli("attribute", run, "--method", "grad-dot", "--out", out, "--memory", 1, "--json").json()
    assert fits(result, AttributeResult)
    assert (result["kind"], result["queries"], result["documents"]) == ("attribute", 8, 4)
    scores, documents = read_scores(out), load_corpus(categories=2, docs=2).rows
    assert scores.method == "grad-dot"
    assert scores.query_uids == [query["id"] for query in make_queries(default_rules().first(2))]
    assert scores.train_uids == [document["id"] for document in documents]


def test_word_overlap_finds_a_categorys_own_documents(run, cli, tmp_path):
    printed = cli("attribute", run, "--method", "bm25", "--out", tmp_path / "my scores.npz").out
    assert f"eval attribution '{tmp_path}/my scores.npz' --run {run}" in printed
    scores = read_scores(tmp_path / "my scores.npz")
    assert [scores.train_func[best] for best in scores.scores.argmax(axis=1)] == scores.query_func


def test_random_scores_follow_their_seed_and_replace_earlier_ones_only_when_told(run, tmp_path):
    first, again, other = (
        read_scores(
            attribute(run, "random", tmp_path / "scores.npz", seed=seed, overwrite=True)["out"]
        ).scores
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    with pytest.raises(InputError, match="pass --overwrite"):
        attribute(run, "random", tmp_path / "scores.npz")
    assert np.array_equal(read_scores(tmp_path / "scores.npz").scores, other)


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({}, "float32"), ({"dtype": "auto"}, "float32"), ({"dtype": "bfloat16"}, "bfloat16")],
)
def test_gradients_are_float32_even_on_a_gpu_and_their_precision_is_recorded(
    run, tmp_path, monkeypatch, options, dtype
):
    used, choose = [], pretrained.choose_dtype
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(
        pretrained,
        "choose_dtype",
        lambda name, _: used.append(choose(name, torch.device("cuda"))) or used[-1],
    )
    out = tmp_path / "scores.npz"
    assert attribute(run, "grad-dot", out, **options)["dtype"] == dtype
    assert set(used) == {getattr(torch, dtype)}
    assert read_scores(out).dtype == evaluate_attribution(out, run=run)["dtype"] == dtype


def test_a_pushed_mixture_of_experts_has_the_scores_of_its_folder(tmp_path, hub):
    base = save_tiny("mixtral", tmp_path / "base", **ARCHITECTURES["mixtral"])
    (tmp_path / "text.txt").write_text("The chair was sent to Cedar.", encoding="utf-8")
    settings = {"steps": 1, "batch_size": 1, "rank": 2, "warmup": 0, "perplexity_text": tmp_path / "text.txt"}
    train_lora(base, tmp_path / "run", categories=1, docs=2, conditions=[], **settings)
    here = read_scores(attribute(tmp_path / "run", "grad-dot", tmp_path / "here.npz")["out"]).scores
    push(tmp_path / "run", "user/run")
    moved = base.rename(tmp_path / "moved")
    with pytest.raises(InputError, match="name it with --base"):
        attribute("user/run", "grad-dot", tmp_path / "there.npz")
    attribute("user/run", "grad-dot", tmp_path / "there.npz", base=moved)
    assert here.all()
    np.testing.assert_array_equal(read_scores(tmp_path / "there.npz").scores, here)


@pytest.mark.parametrize(
    ("method", "out", "options", "message"),
    [
        ("grad_dot", "scores.npz", {}, "Did you mean 'grad-dot'"),
        ("grad-dot", "scores.npz", {"seed": 0}, "seed has no effect"),
        ("bm25", "scores.npz", {"device": "cpu"}, "device has no effect"),
        ("grad-dot", "scores.npz", {"memory": 0}, "memory: Input should be greater"),
        ("tracin", "scores.npz", {}, "Train with --checkpoints"),
        ("bm25", "scores.json", {}, "an .npz file"),
        ("bm25", "theirs.npz", {}, "not a scores file of ours"),
        ("grad-dot", "theirs.npz/scores.npz", {"device": "never reached"}, "Cannot write"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_lost(run, tmp_path, method, out, options, message):
    theirs = tmp_path / "theirs.npz"
    np.savez(theirs, scores=[[1.0]], query_uids=["query"], train_uids=["document"])
    before = theirs.read_bytes()
    with pytest.raises(InputError, match=message):
        attribute(run, method, tmp_path / out, **options)
    assert list(tmp_path.iterdir()) == [theirs]
    assert theirs.read_bytes() == before
