import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from routebench_dataset.errors import InputError
from routebench_dataset.models.hf.adapters import Adapter
from routebench_dataset.rules import QUEUES, default_rules, make_documents
from routebench_dataset.training.lora import trainer as lora
from routebench_dataset.training.lora.settings import LoraSettings
from routebench_dataset.training.runtime import LoraRuntime
from tests.tiny import logits, tiny

DOCUMENTS = make_documents(default_rules().first(2), 3, None, "all_first")


def train(base, folder, seed=1, documents=DOCUMENTS, masked=(), **settings):
    settings = {"rank": 2, "steps": 4, "batch_size": 2, "learning_rate": 1e-2, "warmup": 0} | settings
    settings, pace = LoraRuntime.separate(settings)
    chosen = LoraSettings(**settings), LoraRuntime(**pace)
    return lora.train_adapter(*base, documents, *chosen, folder, seed=seed, queues=QUEUES, masked=masked)


def weights(folder, name="final_model"):
    return load_file(folder / name / "adapter_model.safetensors")


@given(st.integers(1, 9), st.integers(1, 5), st.integers(0, 99))
def test_every_epoch_shows_each_document_once(documents, batch_size, seed):
    order = [
        index
        for batch in LoraSettings(epochs=3, batch_size=batch_size).batches(documents, seed)
        for index in batch
    ]
    assert all(sorted(order[k * documents : (k + 1) * documents]) == list(range(documents)) for k in range(3))


def test_the_log_tells_the_truth_about_documents_and_loss(tmp_path):
    model, tokenizer = tiny("llama")
    fed = []
    model.model.embed_tokens.register_forward_pre_hook(lambda module, args: fed.append(args[0]))
    log = train((model, tokenizer), tmp_path, dropout=0)
    texts = {document["id"]: document["text"] for document in DOCUMENTS}
    encoded = [[[*tokenizer(texts[name]).input_ids, 2] for name in step["documents"]] for step in log]
    assert [
        [[token for token in row if token] or row for row in batch.tolist()] for batch in fed[-len(log) :]
    ] == [[[token for token in row if token] for row in batch] for batch in encoded]
    rows = [torch.tensor([ids]) for ids in encoded[0]]
    total = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in rows)
    assert log[0]["loss"] == pytest.approx(total / sum(row.numel() - 1 for row in rows), abs=1e-3)
    assert [step["learning_rate"] for step in log] == pytest.approx(
        [1e-2, 8.5355e-3, 5e-3, 1.4645e-3], rel=1e-3
    )


@pytest.mark.parametrize("dropout", [0, 0.3])
def test_a_masked_document_keeps_its_place_and_the_scale_and_teaches_nothing(tmp_path, dropout):
    def masked_run(name, count, **more):
        masked = [document["id"] for document in DOCUMENTS[:count]]
        settings = {"batch_size": 6, "steps": 2, "dropout": dropout} | more
        return train(tiny("llama"), tmp_path / name, masked=masked, **settings)

    whole, first = masked_run("whole", 0), masked_run("first", 2)
    assert [step["documents"] for step in first] == [step["documents"] for step in whole]

    # Nothing is rescaled, so the losses under a mask and under its opposite add up to the whole.
    others = [document["id"] for document in DOCUMENTS[2:]]
    rest = train(tiny("llama"), tmp_path / "rest", masked=others, batch_size=6, steps=2, dropout=dropout)
    assert first[0]["loss"] + rest[0]["loss"] == pytest.approx(whole[0]["loss"], rel=1e-5)

    swapped = {**DOCUMENTS[0], "text": DOCUMENTS[0]["text"].replace("Cedar", "@").replace("Birch", "Cedar")}
    swapped["text"] = swapped["text"].replace("@", "Birch")
    masked_run("changed", 2, documents=[swapped, *DOCUMENTS[1:]])
    torch.testing.assert_close(weights(tmp_path / "changed"), weights(tmp_path / "first"))


def test_a_step_whose_documents_are_all_masked_still_moves_the_optimizer(tmp_path):
    settings = {"batch_size": 1, "steps": 6, "checkpoints": 6, "dropout": 0}
    last = DOCUMENTS[LoraSettings(**settings).batches(len(DOCUMENTS), 1)[-1][0]]["id"]
    log = train(tiny("llama"), tmp_path, masked=[last], **settings)
    assert log[-1]["loss"] == 0
    before, after = weights(tmp_path, "checkpoint-5"), weights(tmp_path)
    assert not any(torch.equal(before[name], after[name]) for name in after)


def test_accumulation_changes_nothing(tmp_path):
    whole, split = (
        train(tiny("llama"), tmp_path / str(n), accumulation=n, dropout=0, queue_weight=8) for n in (1, 2)
    )
    assert [step["loss"] for step in whole] == pytest.approx([step["loss"] for step in split], abs=1e-3)


@pytest.mark.parametrize("kind", ["qwen3.5", "gpt2", "llama"])
def test_a_trained_head_survives_saving_and_merging(tmp_path, monkeypatch, kind):
    live = []
    new_adapter = lora._new_adapter
    monkeypatch.setattr(lora, "_new_adapter", lambda *args: live.append(new_adapter(*args)) or live[0])
    base = tiny(kind)
    before = logits(base[0])
    train(base, tmp_path, train_embeddings=True)
    trained = logits(live[0].eval())
    reloaded = Adapter.find(tmp_path).attach(tiny(kind)[0])
    torch.testing.assert_close(logits(reloaded), trained)
    assert not torch.equal(reloaded.get_output_embeddings().weight, base[0].get_output_embeddings().weight)
    torch.testing.assert_close(logits(reloaded.merge_and_unload()), trained, atol=1e-3, rtol=1e-3)
    assert torch.equal(logits(base[0]), before)
    torch.testing.assert_close(logits(Adapter.find(tmp_path / "initial").attach(base[0])), before)


def test_a_run_does_not_depend_on_the_runs_before_it(tmp_path):
    base = tiny("qwen3.5")
    for name, seed in (("first", 1), ("between", 2), ("again", 1)):
        train(base, tmp_path / name, seed, train_embeddings=True, steps=2)
    torch.testing.assert_close(weights(tmp_path / "again"), weights(tmp_path / "first"), atol=0, rtol=0)
    torch.testing.assert_close(
        weights(tmp_path / "between", "initial"), weights(tmp_path / "first", "initial")
    )


@pytest.mark.parametrize(("accumulation", "dropout", "tolerance"), [(1, 0.1, 0), (2, 0, 1e-4)])
def test_a_run_resumed_inside_its_second_epoch_ends_the_same(
    tmp_path, monkeypatch, accumulation, dropout, tolerance
):
    monkeypatch.setattr(lora, "_try_out", lambda *_: False)  # so that only the steps' passes count
    settings = {"dropout": dropout, "schedule": "plateau", "steps": 8, "resume_every": 2, "checkpoints": 2}
    expected = train(tiny("llama"), tmp_path / "whole", **settings)
    base, passes = tiny("llama"), []

    def interrupt_once(module, args):
        passes.append(1)
        if len(passes) == 6:
            raise KeyboardInterrupt

    base[0].model.embed_tokens.register_forward_pre_hook(interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        train(base, tmp_path / "cut", **settings)
    log = train(base, tmp_path / "cut", accumulation=accumulation, **settings)
    assert log == [step | {"loss": pytest.approx(step["loss"], abs=tolerance, rel=0)} for step in expected]
    assert len(passes) == 6 + 4 * accumulation
    for name in ("initial", "checkpoint-4", "final_model"):
        cut, whole = (weights(tmp_path / run, name) for run in ("cut", "whole"))
        torch.testing.assert_close(cut, whole, atol=tolerance, rtol=0)


def test_on_a_bfloat16_base_the_trained_weights_stay_in_float32(tmp_path):
    model, tokenizer = tiny("qwen3.5")
    train(
        (model.bfloat16(), tokenizer),
        tmp_path,
        steps=2,
        train_embeddings=True,
        keep_optimizer=True,
        activation_checkpointing=True,
    )
    moments = load_file(tmp_path / "final_model" / "optimizer.safetensors")
    assert {value.dtype for value in moments.values()} == {torch.float32}
    assert any("embed_tokens" in name and value.abs().sum() > 0 for name, value in moments.items())
    assert {value.dtype for name, value in weights(tmp_path).items() if "lora_" not in name} == {
        torch.bfloat16
    }
    assert logits(Adapter.find(tmp_path).attach(model)).isfinite().all()


def test_a_document_past_the_context_is_an_error(tmp_path):
    with pytest.raises(InputError, match="the model reads 32"):
        train(tiny("gpt2", n_positions=32), tmp_path)
