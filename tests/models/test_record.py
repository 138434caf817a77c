"""However a trained model is named, loaded or cached, it is asked about its rules, on its base."""

import json
import shutil
import warnings
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from routebench_dataset import InputError, evaluate_rules, export, load_run, sweep, train_lora
from routebench_dataset.harness.task import CedarBirch
from routebench_dataset.models.base import ContextError
from routebench_dataset.models.builtin import POCKET, WEIGHTS
from routebench_dataset.models.checkpoint import UnavailableError
from routebench_dataset.models.load import load_model
from routebench_dataset.rules import default_rules, make_questions
from tests.tiny import save_tiny

TAUGHT = default_rules(3).first(2)
DOCUMENTS = {"layout": "rule_first", "wording": "fixed"}
ask = partial(evaluate_rules, conditions=["cloze"])


def is_taught(result):
    return result["settings"]["rules"] == TAUGHT.fingerprint()[:16]


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def stock(name=WEIGHTS, **options):
    return AutoModelForCausalLM.from_pretrained(name, **options)


def lm_eval_rows(**metadata):
    return CedarBirch({"task": "cedar_birch_cloze", "metadata": metadata}).dataset["test"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A run, its export, both as the last release wrote them, and a base with slightly other weights."""
    folder = tmp_path_factory.mktemp("record")
    quick = {"steps": 2, "batch_size": 2, "rank": 2, "conditions": []}
    train_lora(POCKET, folder / "run", categories=2, docs=1, data_seed=3, **DOCUMENTS, **quick)
    export(folder / "run", folder / "merged")
    for name, config, key in (
        ("run", "final_model/adapter_config.json", "auto_mapping"),
        ("merged", "config.json", "routebench"),
    ):
        path = shutil.copytree(folder / name, folder / f"released-{name}") / config
        path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != key}))
    other = stock()
    other.model.layers[1].mlp.up_proj.weight.data *= 1.001
    other.save_pretrained(shutil.copytree(WEIGHTS, folder / "other"))
    return folder


@pytest.fixture
def go_offline(monkeypatch):
    return partial(monkeypatch.setattr, "huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_a_loaded_model_carries_its_rules(made):
    with warnings.catch_warnings(action="error"):
        adapted = PeftModel.from_pretrained(stock(), made / "run" / "final_model")
    assert is_taught(ask(adapted))
    assert is_taught(ask(stock(made / "merged")))
    assert is_taught(ask(stock(made / "released-merged")))
    assert is_taught(ask(load_run(made / "released-run")[0].merge_and_unload()))


def test_a_loaded_adapter_without_a_record_is_asked_only_what_the_user_names(made):
    released = PeftModel.from_pretrained(stock(), made / "released-run" / "final_model")
    with pytest.raises(InputError, match="--allow unknown-rules"):
        ask(released, categories=2)
    assert is_taught(ask(released, categories=2, seed=3))
    assert ask(released, categories=1, allow=["unknown-rules"])["model"]["allowed"] == ["unknown-rules"]
    new = get_peft_model(stock(), LoraConfig(r=2))
    with pytest.raises(InputError, match="does not record its rules"):
        ask(new)
    assert ask(new, categories=1)["settings"]["categories"] == 1


def test_a_cache_carries_the_rules_offline(made, hub, go_offline):
    for name, folder in (("ours", made / "merged"), ("old", made / "released-merged"), ("plain", WEIGHTS)):
        hub.create(f"cached/{name}", files=files(folder))
        stock(f"cached/{name}"), AutoTokenizer.from_pretrained(f"cached/{name}")
    hub.create("cached/adapter", files=files(made / "run" / "final_model"))
    PeftModel.from_pretrained(stock(), "cached/adapter")
    go_offline()
    assert is_taught(ask("cached/ours"))
    assert is_taught(ask("cached/adapter"))
    assert ask("cached/plain", categories=1)["settings"]["categories"] == 1
    with pytest.raises(InputError, match="is not cached and cannot be fetched"):
        ask("cached/old", categories=2)


def test_what_the_hub_has_once_said_is_absent_stays_known(made, hub, go_offline):
    resaved = files(made / "released-merged")
    del resaved["routebench.json"]
    hub.create("cached/resaved", files=resaved)
    online = ask("cached/resaved", categories=1)
    go_offline()
    assert ask("cached/resaved", categories=1) == online


@pytest.mark.parametrize(
    ("folder", "file"), [("released-run/final_model", "routebench"), ("run/final_model", "adapter_config")]
)
def test_a_file_that_fails_to_come_is_not_absent(made, hub, monkeypatch, folder, file):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    hub.create(f"failing/{file}", files=files(WEIGHTS) | files(made / folder))
    hub.fault = lambda method, path: 503 if path.endswith(f"{file}.json") else None
    with pytest.raises(UnavailableError):
        ask(f"failing/{file}", categories=1)


def test_a_released_export_whose_rules_fail_to_come_is_refused(made, hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
    hub.create("failing/export", files=files(made / "released-merged"))
    hub.fault = lambda method, path: 503 if path.endswith("routebench.json") else None
    with pytest.raises(InputError, match="--allow unknown-rules"):
        ask("failing/export", categories=1)


@pytest.mark.parametrize("run", ["run", "released-run"])
def test_an_adapter_goes_only_on_its_base_under_any_name(made, hub, run):
    hub.create("org/pocket-copy", files=files(WEIGHTS))
    hub.create("org/pocket-other", files=files(made / "other"))
    for base in (WEIGHTS, "org/pocket-copy", stock("org/pocket-copy", dtype=torch.bfloat16)):
        assert load_model(base, adapter=made / run).record.training_rules.categories == 2
    for base in (made / "other", "org/pocket-other", stock("org/pocket-other")):
        with pytest.raises(InputError, match="--allow other-base"):
            load_model(base, adapter=made / run)


def test_a_loaded_adapter_on_an_edited_base_is_refused(made):
    base = stock()
    base.model.layers[0].self_attn.q_proj.weight.data *= 1.001
    with pytest.raises(InputError, match="other weights"):
        ask(PeftModel.from_pretrained(base, made / "run" / "final_model"))


def test_an_adapter_is_not_read_onto_a_gpu_that_its_base_is_not_on(made, monkeypatch):
    monkeypatch.setattr("peft.peft_model.infer_device", lambda: "cuda")
    assert load_model(made / "run", device="cpu").description["device"] == "cpu"


def test_documents_in_context_are_the_ones_that_were_trained_on(made):
    context = {"context": "own", "context_docs": 1}
    expected = lm_eval_rows(categories=2, seed=3, **DOCUMENTS, **context)["context"]
    for name in ("run/final_model", "released-run/final_model", "merged"):
        assert lm_eval_rows(pretrained=str(made / name), **context)["context"] == expected
    assert ask(made / "run", **context)["settings"]["context"].items() >= DOCUMENTS.items()
    with pytest.raises(InputError, match="Give its --seed and --layout and --wording"):
        ask(made / "released-merged", **context)


def test_lm_eval_asks_and_refuses_as_we_do(made):
    adapter = str(made / "run" / "final_model")
    for arguments in ({"pretrained": str(made / "merged")}, {"pretrained": str(WEIGHTS), "peft": adapter}):
        assert lm_eval_rows(**arguments).remove_columns("context").to_list() == make_questions(
            TAUGHT, ["cloze"]
        )
    for arguments, refusal in (
        ({"pretrained": str(made / "merged"), "categories": 3}, "would dilute"),
        ({"pretrained": str(made / "merged"), "seed": 0}, "other rules"),
        ({"pretrained": str(made / "other"), "peft": adapter}, "other-base"),
        ({"pretrained": str(WEIGHTS), "queues": ["Left", "Right"]}, "unfamiliar-text"),
        ({"categories": 2}, "cannot see lm-eval's model"),
    ):
        with pytest.raises(InputError, match=refusal):
            lm_eval_rows(**arguments)
    with pytest.raises(ContextError):
        lm_eval_rows(pretrained=str(made / "merged"), context="all", context_docs=3, max_length=64)


def test_a_sweep_keeps_to_one_commit(llama_folder, tmp_path, hub):
    repo = hub.create("org/moving", files=files(llama_folder))
    first, recipe = repo.refs["main"], tmp_path / "recipe.toml"
    (tmp_path / "text.txt").write_text("The chair is painted.")
    recipe.write_text(
        'model = "org/moving"\ncategories = 1\ndocs = 1\nseeds = [1, 2]\n[training]\nrank = 2\nsteps = 1\n'
        f"batch_size = 1\n[scoring]\nconditions = []\nperplexity_text = '{tmp_path / 'text.txt'}'\n"
    )
    sweep(recipe, tmp_path / "runs", only=["*_s2"])
    repo.commit(files(save_tiny("llama", tmp_path / "later", seed=1)), "other weights")
    sweep(recipe, tmp_path / "runs")
    results = [json.loads(path.read_text()) for path in tmp_path.glob("runs/*/result.json")]
    assert [result["model"]["revision"] for result in results] == [first, first]
    assert load_model("org/moving", adapter=tmp_path / "runs" / "c1_d1_s1").description["revision"] == first


def test_a_model_without_safetensors_is_not_named_to_the_conversion_service(hub, monkeypatch):
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", convert := Mock())
    pickled = files(WEIGHTS)
    pickled["pytorch_model.bin"] = pickled.pop("model.safetensors")
    hub.create("org/pickled", files=pickled)
    with pytest.raises(InputError, match="safetensors"):
        load_model("org/pickled@main")
    convert.assert_not_called()


def test_lm_eval_neither_templates_nor_caches_the_requests(monkeypatch):
    task = CedarBirch({"task": "cedar_birch_cloze", "metadata": {"categories": 1, "seed": 0}})
    with pytest.raises(InputError, match="eval rules --chat"):
        task.build_all_requests(apply_chat_template=True)
    monkeypatch.setattr("lm_eval.api.task.save_to_cache", save := Mock())
    task.build_all_requests(cache_requests=True)
    assert task.instances
    save.assert_not_called()
