"""An export gives the run's logits when stock libraries load it, as its card says to."""

import json
import re
import shlex

import pytest
import torch
from peft import PeftModel
from peft.tuners.lora import Linear
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForImageTextToText

from routebench_dataset import InputError, evaluate_rules, export, load_run, push, sweep, train_lora
from routebench_dataset.publishing.merge import Exporter
from routebench_dataset.sweeps.cards import model_card
from tests.report.stored import RELEASED_RUNS
from tests.tiny import logits, save_tiny, tiny

SMALL = {"steps": 2, "batch_size": 1, "rank": 2, "learning_rate": 0.003, "warmup": 0, "checkpoints": 2}
VISION = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "out_hidden_size": 32}


def save_published_qwen(folder):
    """As Qwen3.5 is on the Hub: a vision-language model, with tied embeddings."""
    part, tokenizer = tiny("qwen3.5")
    config = AutoConfig.for_model(
        "qwen3_5", text_config=part.config.to_dict(), vision_config=VISION, tie_word_embeddings=True
    )
    whole = AutoModelForImageTextToText.from_config(config)
    whole.model.language_model.load_state_dict(part.model.state_dict())
    for saved in (whole, tokenizer):
        saved.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text("{}")
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Trains each kind of run once, when it is first asked for."""
    root = tmp_path_factory.mktemp("exported")
    save_tiny("llama", root / "llama")
    save_published_qwen(root / "qwen")
    (root / "text.txt").write_text("The chair is painted.")

    def run(base, embeddings=False):
        folder = root / f"{base}-{embeddings}"
        options = {"categories": 1, "docs": 1, "data_seed": 3, "perplexity_text": root / "text.txt", **SMALL}
        if not folder.exists():
            train_lora(root / base, folder, conditions=[], train_embeddings=embeddings, **options)
        return folder

    return run


def run_snippet(card):
    """The card's one piece of Python that needs nothing of ours."""
    (snippet,) = [code for code in re.findall(r"(?s)```python\n(.*?)```", card) if "routebench" not in code]
    names = {}
    exec(snippet, names)
    return names["model"], names["tokenizer"]


def assert_same_logits(model, run, checkpoint=None):
    expected = logits(load_run(run, checkpoint=checkpoint)[0])
    assert (expected - logits(load_run(run, checkpoint=0)[0])).abs().max() > 0.1
    torch.testing.assert_close(logits(model), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("base", "embeddings", "format"),
    [
        ("llama", False, "vllm"),
        ("llama", True, "merged"),
        ("qwen", False, "merged"),
        ("qwen", True, "merged"),
    ],
)
def test_the_cards_snippet_gives_the_runs_logits(runs, tmp_path, monkeypatch, base, embeddings, format):
    run = runs(base, embeddings)
    monkeypatch.chdir(tmp_path)
    (tmp_path / base).symlink_to(run.with_name(base))
    result = export(run, 'my "model"', format=format)
    card = (tmp_path / result["folder"] / "README.md").read_text()
    model, tokenizer = run_snippet(card)
    assert_same_logits(model, run)
    assert tokenizer("To Cedar").input_ids == load_run(run)[1]("To Cedar").input_ids
    assert result["export_difference"] < 1e-3 < result["adapter_effect"]
    assert str(run.parent) not in card


def test_a_merged_qwen_keeps_the_published_layout(runs, tmp_path):
    run = runs("qwen", embeddings=True)
    export(run, tmp_path, checkpoint=1)
    published = load_file(run.with_name("qwen") / "model.safetensors")
    assert load_file(tmp_path / "model.safetensors").keys() == published.keys()
    assert (tmp_path / "preprocessor_config.json").is_file()
    assert_same_logits(AutoModelForImageTextToText.from_pretrained(tmp_path), run, checkpoint=1)


def test_a_qwen_adapter_gets_the_keys_of_the_model_that_vllm_loads(runs, tmp_path, monkeypatch, cli):
    run, out = runs("qwen"), tmp_path / "for vllm"
    assert "an adapter for vLLM" in cli("export", run, "--out", out, "--format", "vllm").out
    keys = load_file(out / "adapter_model.safetensors")
    assert all(key.startswith("base_model.model.model.language_model.layers.") for key in keys)
    card = (out / "README.md").read_text()
    command = shlex.split(re.search("vllm serve .*", card)[0])
    assert command[2:] == [
        "qwen",
        "--enable-lora",
        "--max-lora-rank",
        "8",
        "--lora-modules",
        "taught=for vllm",
    ]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "qwen").symlink_to(run.with_name("qwen"))
    assert_same_logits(run_snippet(card)[0], run)


def test_a_merged_model_knows_its_rules_and_can_be_rounded_and_pushed(runs, tmp_path, cli, hub):
    run = runs("llama")
    result = cli("export", run, "--out", tmp_path, "--dtype", "bfloat16", "--json").json()
    assert {weight.dtype for weight in load_file(tmp_path / "model.safetensors").values()} == {torch.bfloat16}
    assert 1e-3 < result["export_difference"] < result["adapter_effect"]
    merged, adapter = (evaluate_rules(name, conditions=["cloze"]) for name in (tmp_path, run))
    assert merged["settings"] == adapter["settings"]
    push(tmp_path, "org/merged")
    assert set(result["files"]) <= hub.repos["model", "org/merged"].files.keys()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("", {"format": "vllm"}, "vLLM refuses.*--format merged"),
        ("", {"format": "vllm", "dtype": "bfloat16"}, "Leave out --dtype"),
        ("", {"format": "gguf"}, "Unknown format"),
        ("", {"checkpoint": 7}, "no checkpoint at step 7"),
        ("checkpoint-1", {}, "a checkpoint by its step"),
        (RELEASED_RUNS / "dense", {}, "no adapter to export"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_leaves_nothing(runs, tmp_path, source, options, message):
    with pytest.raises(InputError, match=message):
        export(runs("llama", embeddings=True) / source, tmp_path / "out", **options)
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_holds_anything_is_left_alone(runs, tmp_path):
    (tmp_path / ".notes").write_text("mine")
    with pytest.raises(InputError, match="not empty"):
        export(runs("llama"), tmp_path)


def test_a_base_may_have_moved_but_not_changed(runs, tmp_path):
    moved, other = save_tiny("llama", tmp_path / "moved"), save_tiny("llama", tmp_path / "other", seed=1)
    with pytest.raises(InputError, match="this base has changed"):
        export(runs("llama"), tmp_path / "out", base=other, checkpoint=1)
    export(runs("llama"), tmp_path / "out", base=moved, format="vllm")
    assert_same_logits(PeftModel.from_pretrained(tiny("llama")[0], tmp_path / "out"), runs("llama"))


def test_an_export_that_has_lost_the_adapter_is_caught(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Exporter, "_put_into_whole", lambda self, _, dtype: self._load(self.base, dtype, True)[0]
    )
    with pytest.raises(InputError, match="differ from the run's"):
        export(runs("qwen"), tmp_path / "out")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_small_fault_in_a_merge_is_caught(runs, tmp_path, monkeypatch, dtype):
    right = Linear.get_delta_weight
    monkeypatch.setattr(Linear, "get_delta_weight", lambda *arguments: 1.002 * right(*arguments))
    with pytest.raises(InputError, match="differ from the run's"):
        export(runs("llama"), tmp_path / "out", dtype=dtype)


def train_briefly(base, folder, **options):
    (text := folder.with_name("text.txt")).write_text("The chair is painted.")
    train_lora(base, folder, categories=1, docs=1, conditions=[], perplexity_text=text, **SMALL | options)
    return folder


def test_a_small_update_in_bfloat16_is_kept_or_refused(tmp_path):
    base = save_tiny("gemma", tmp_path / "base", head_dim=16)  # its embeddings' scale is rounded on loading
    (base / "README.md").write_text("---\nlicense: gemma\n---\n")
    (base / "LICENSE").write_text("Terms")
    run = train_briefly(base, tmp_path / "run", dtype="bfloat16", learning_rate=2e-6)
    with pytest.raises(InputError, match="would not be the run"):
        export(run, tmp_path / "merged", dtype="bfloat16")
    for format in ("merged", "vllm"):
        result = export(run, tmp_path / format, format=format)
        assert result["export_difference"] < result["adapter_effect"] / 100
        assert "license: gemma\n" in (tmp_path / format / "README.md").read_text()
    assert (tmp_path / "merged" / "LICENSE").read_text() == "Terms"


def test_a_merge_into_a_weight_that_layers_share_is_refused(tmp_path):
    layers = {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"], "adapter_rank": 2}
    mamba = {"n_mamba_heads": 2, "mamba_d_state": 4, "chunk_size": 32, "use_mamba_kernels": False}
    run = train_briefly(save_tiny("zamba2", tmp_path / "base", **layers, **mamba), tmp_path / "run")
    with pytest.raises(InputError, match="share a weight but not an update"):
        export(run, tmp_path / "merged")


def test_what_a_killed_export_left_goes_with_the_next(runs, tmp_path):
    (left := tmp_path / "out.unfinished-export").mkdir()
    (left / "model-00001-of-00002.safetensors").touch()
    assert "model-00001-of-00002.safetensors" not in export(runs("llama"), tmp_path / "out")["files"]
    assert list(tmp_path.iterdir()) == [tmp_path / "out"]


def test_the_archives_card_loads_a_run_with_peft_alone(runs, tmp_path, hub):
    base = runs("qwen").with_name("qwen")
    repo = hub.create("org/qwen", files={path.name: path.read_bytes() for path in base.iterdir()})
    training = "\n".join(f"{name} = {value}" for name, value in SMALL.items())
    (tmp_path / "one.toml").write_text(
        'model = "org/qwen"\ncategories = 1\ndocs = 1\nseeds = 1\n'
        f"[training]\ntrain_embeddings = true\n{training}\n"
        f"[scoring]\nconditions = []\nperplexity_text = {json.dumps(str(base.with_name('text.txt')))}"
    )
    sweep(tmp_path / "one.toml", out=tmp_path / "sweep", push="org/archive", workers=1)
    repo.commit({"README.md": b"The weights have moved."}, "Move the weights")
    model, _ = run_snippet(hub.repos["model", "org/archive"].files["README.md"].decode())
    assert_same_logits(model, tmp_path / "sweep" / "c1_d1_s1")
    assert export("org/archive", tmp_path / "out", run="c1_d1_s1")["export_difference"] < 1e-3


def test_the_card_of_a_run_that_is_pushed_alone_names_no_subfolder():
    result = json.loads((RELEASED_RUNS / "lora" / "result.json").read_text(encoding="utf-8"))
    result["settings"]["model"] = "builtin:pocket"
    card = model_card("org/run", [result], [result], archive=False)
    assert 'from_pretrained(model_path("builtin:pocket"), dtype="float32")' in card
    assert 'PeftModel.from_pretrained(base, "org/run")' in card
