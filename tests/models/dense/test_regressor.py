import json

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from routebench_dataset.episodes import Stream, parse_answer, render
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.dense import find_dense
from routebench_dataset.models.dense.architecture import VALUES, vocabulary_size
from routebench_dataset.models.dense.encoding import NO_LABEL
from routebench_dataset.models.dense.network import Network, backbone_config
from routebench_dataset.models.dense.regressor import save
from routebench_dataset.training.dense.settings import PAPER_RATES, dense_settings
from routebench_dataset.training.dense.trainer import new_model

KINDS = {
    "rows": {},
    "causal rows": {"attention": "causal"},
    "rows experts": {"experts": 3, "top_k": 2},
    "tokens": {"encoding": "tokens", "look_back": False},
    "tokens window": {"encoding": "tokens", "look_back": False, "row_window": True},
    "tokens experts": {"encoding": "tokens", "experts": 3, "loss": "all"},
}


def small(**changes):
    shape = {"layers": 2, "width": 16, "heads": 2, "feed_forward": 16, "init_std": 0.3}
    return new_model(dense_settings("tiny", **shape | changes), seed=0)


def episodes(config="pairwise_tiny", limit=6):
    return load_episodes(config, "test", limit=limit).to_list()


def rewritten(row, **changes):
    row = row | changes
    numbers = row["support_x"], row["support_y"], row["query_x"], 0.0
    return row | {"prompt": render(*numbers, row["template_id"], row["decimals"])[0]}


@pytest.fixture(scope="module", params=KINDS)
def model(request):
    return small(**KINDS[request.param])


def test_extra_queries_get_the_answers_that_they_would_get_alone(model):
    for config in ("pairwise_tiny", "natural_language_tiny"):
        rows = episodes(config, 3)
        alone = [
            [model.predict([rewritten(row, query_x=query, extra_query_x=[])])[0][0] for query in queries]
            for row in rows
            for queries in [[row["query_x"], *row["extra_query_x"][-2:]]]
        ]
        together = np.array(model.predict(rows))
        assert together.shape == (3, 17)
        assert together.std(axis=1).min() > 1e-3
        np.testing.assert_allclose(together[:, [0, -2, -1]], alone, atol=1e-4)


def test_answers_follow_the_support_and_nothing_that_a_prompt_hides(model):
    (row,) = episodes(limit=1)
    bare = {name: row[name] for name in ("prompt", "support_x", "support_y", "query_x", "extra_query_x")}
    changed = rewritten(row, support_y=[*row["support_y"][:-1], 3.0])
    assert model.predict([bare]) == model.predict([row])
    assert abs(np.subtract(model.predict([changed]), model.predict([row]))).max() > 1e-3


def test_rows_of_several_shots_come_back_in_their_order(model):
    rows = episodes("shots_tiny", 24)[::5]
    assert len({len(row["support_y"]) for row in rows}) > 2
    np.testing.assert_allclose(model.predict(rows), [model.predict([row])[0] for row in rows], atol=1e-4)


def test_training_and_asking_encode_alike(model):
    drawn = Stream("pairwise_tiny", queries=3).take(0, 4)
    rows = [
        rewritten(
            {"template_id": str(drawn.template_id[i]), "decimals": int(drawn.decimals[i])},
            support_x=drawn.support_x[i],
            support_y=drawn.support_y[i],
            query_x=drawn.query_x[i, 0],
            extra_query_x=drawn.query_x[i, 1:],
        )
        for i in range(4)
    ]
    batch, labels = model.encoder.labelled(drawn)
    assert all(map(torch.equal, batch, model.encode(rows)))
    labelled = model.network.values[labels[labels != NO_LABEL]].view(4, -1)
    shown = (
        np.hstack([drawn.support_y, drawn.targets])
        if model.architecture.encoding == "tokens"
        else drawn.targets
    )
    np.testing.assert_allclose(labelled, shown, atol=0.0126)


def test_a_saved_model_answers_as_the_live_one(model, tmp_path):
    save(model, tmp_path / "final_model")
    rows, loaded = episodes(), find_dense(tmp_path)
    np.testing.assert_allclose(loaded.predict(rows), model.predict(rows), atol=1e-3)
    assert loaded.default_config == "pairwise_tiny"
    assert loaded.untrained(1).predict(rows) == loaded.untrained(1).predict(rows) != loaded.predict(rows)


@pytest.mark.parametrize("kind", ["tokens", "tokens window", "tokens experts"])
def test_a_tokens_model_is_a_stock_language_model(kind, tmp_path):
    ours, rows = small(**KINDS[kind]), episodes()
    save(ours, tmp_path)
    stock, tokenizer = AutoModelForCausalLM.from_pretrained(tmp_path), AutoTokenizer.from_pretrained(tmp_path)
    assert type(stock).__module__.startswith("transformers.models.")
    assert stock.num_parameters() == ours.architecture.parameters()
    for row, (answer, *_) in zip(rows, ours.predict(rows), strict=True):
        inputs = tokenizer(row["prompt"], return_tensors="pt")
        logits = stock(**inputs).logits[0, -1].detach()
        assert logits[: len(VALUES)].softmax(0).numpy() @ VALUES == pytest.approx(answer, abs=1e-3)
        # The training loss is the stock model's, over its whole vocabulary.
        trained = ours.network.logits(
            ours.network(ours.encode([row], extra_queries=False)).last_hidden_state[0, -1]
        )
        assert trained.logsumexp(0).item() == pytest.approx(logits.logsumexp(0).item(), abs=1e-3)
    if kind != "tokens experts":
        assert parse_answer(tokenizer.decode(stock.generate(**inputs)[0, -1])) == VALUES[logits.argmax()]


@pytest.mark.parametrize("size", PAPER_RATES)
def test_a_size_is_within_three_percent_of_its_name(size):
    tokens, rows = (dense_settings(size, encoding=name).architecture for name in ("tokens", "rows"))
    with torch.device("meta"):
        stock = AutoModelForCausalLM.from_config(backbone_config(tokens, vocab_size=vocabulary_size(24)))
        network = Network.untrained(rows, seed=0)
    for architecture, built in ((tokens, stock), (rows, network)):
        assert sum(parameter.numel() for parameter in built.parameters()) == architecture.parameters()
        assert architecture.parameters() == pytest.approx(int(size[:-1]) * 1e6, rel=0.03)
        assert architecture.context == 1024


@pytest.mark.parametrize("encoding", ["rows", "tokens"])
def test_a_truncated_model_reads_only_the_first_half_of_a_support(encoding):
    (row,) = episodes(limit=1)
    half = rewritten(row, support_x=row["support_x"][:8], support_y=row["support_y"][:8])
    truncated, whole = small(encoding=encoding, ablation="truncated_support"), small(encoding=encoding)
    assert truncated.predict([row]) == whole.predict([half]) != whole.predict([row])


def test_only_bidirectional_rows_ignore_the_order_of_the_support():
    (row,) = episodes(limit=1)
    turned = row | {"support_x": row["support_x"][::-1], "support_y": row["support_y"][::-1]}
    both, causal = (np.array(small(attention=a).predict([row, turned])) for a in ("bidirectional", "causal"))
    assert abs(both[0] - both[1]).max() < 1e-4 < 1e-2 < abs(causal[0] - causal[1]).max()


@pytest.mark.parametrize("encoding", ["rows", "tokens"])
def test_the_chosen_experts_are_those_that_the_router_picks_at_the_query(encoding):
    model, rows, picked = small(encoding=encoding, experts=4, top_k=2), episodes(), []
    chosen = model.chosen_experts(rows)
    for layer in model.backbone.layers:
        layer.mlp.gate.register_forward_hook(lambda _, __, output: picked.append(output[2][-1].tolist()))
    for row in rows:
        model.predict([row], extra_queries=False)
    assert chosen.shape == (6, 2, 2)
    assert chosen.reshape(-1, 2).tolist() == picked


@pytest.mark.parametrize("experts", [0, 2])
def test_look_back_starts_the_first_layer_on_the_last_few_tokens(experts):
    def recent_share(look_back):
        settings = dense_settings("tiny", encoding="tokens", layers=1, experts=experts, look_back=look_back)
        model, shares = new_model(settings, seed=0), []
        model.backbone.set_attn_implementation("eager")
        attention = model.backbone.layers[0].self_attn
        attention.register_forward_hook(lambda _, __, output: shares.append(output[1][0, :, -1, -7:].sum(-1)))
        model.predict(episodes(limit=1), extra_queries=False)
        return shares[0]

    assert recent_share(False).max() < 0.2 < 0.6 < recent_share(True).min()


@pytest.mark.parametrize("extra_queries", [False, True])
def test_a_row_window_shows_the_first_layer_one_row_and_no_more(extra_queries):
    model, (row,) = small(**KINDS["tokens window"], layers=1), episodes(limit=1)
    turned = rewritten(row, support_x=row["support_x"][::-1], support_y=row["support_y"][::-1])
    moved = rewritten(row, query_x=[row["query_x"][0] + 1, *row["query_x"][1:]])
    original, other_support, other_x1 = (
        model.predict([each], extra_queries)[0][0] for each in (row, turned, moved)
    )
    assert abs(original - other_support) < 1e-5 < 1e-3 < abs(original - other_x1)


def test_rows_that_a_model_cannot_read_are_refused():
    (row,) = episodes(limit=1)
    with pytest.raises(InputError, match=r"reads 4 dimensions, and these rows have 24.*pairwise_tiny"):
        small().predict(episodes("pairwise", 1))
    for encoding in ("rows", "tokens"):
        with pytest.raises(ContextError, match="context is 16"):
            small(encoding=encoding, context=16).predict([row])
    for broken in ({"query_x": [1.0]}, {"support_y": [np.nan] * 16}, {"support_x": None}):
        with pytest.raises(InputError, match="finite"):
            small().predict([row | broken])
    for prompt in ("Bonjour " + row["prompt"], row["prompt"] + "0.50", row["prompt"][30:], ""):
        with pytest.raises(InputError, match="cannot read the prompt"):
            small(encoding="tokens").predict([row | {"prompt": prompt}])
    with pytest.raises(InputError, match="as large as 9, beyond the model's range"):
        small(encoding="tokens").predict([rewritten(row, query_x=[9.0, 0.0, 0.0, 0.0])])


def test_other_models_are_not_ours_and_damaged_ones_are_refused(tmp_path):
    assert find_dense(tmp_path) is None
    assert find_dense("builtin:random-qwen3.5") is None
    save(small(), tmp_path)
    record = json.loads((tmp_path / "dense.json").read_text())
    deeper = record | {"architecture": record["architecture"] | {"layers": 3}}
    for changed, message in ((deeper, "damaged"), (record | {"format_version": 2}, "later routebench")):
        (tmp_path / "dense.json").write_text(json.dumps(changed))
        with pytest.raises(InputError, match=message):
            find_dense(tmp_path)
