import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from safetensors.torch import load_file

from routebench_dataset import InputError, evaluate_rules, train_lora, verify
from routebench_dataset.training.lora.texts import read_texts
from tests.compatibility.calls import counted_steps
from tests.sweeps.launch import train_in_two_processes
from tests.tiny import save_tiny

SMALL = {"steps": 4, "batch_size": 2, "rank": 2, "conditions": ["cloze"]}
TEXTS = [{"uid": "a", "text": "The chair went to Cedar."}, {"uid": "b", "text": "The boot went to Birch."}]


def trained_ids(folder):
    return {
        name
        for line in (folder / "steps.jsonl").read_text().splitlines()
        for name in json.loads(line)["documents"]
    }


def test_a_run_records_itself_and_scores_as_reloaded(llama_folder, tmp_path):
    options = {"categories": 2, "docs": 2, "data_seed": 4, "learning_rate": 0.05, **SMALL}
    result = train_lora(llama_folder, tmp_path, **options)
    assert evaluate_rules(tmp_path, conditions=["cloze"])["cloze"] == result["scores"]["cloze"]
    assert (result["exposures"], result["model"]["dtype"], result["versions"]["torch"][:2]) == (
        2,
        "float32",
        "2.",
    )
    assert result["perplexity"]["adapter"] != result["perplexity"]["base"]
    assert str(llama_folder.parent) not in (tmp_path / "result.json").read_text()
    assert verify(tmp_path)["passed"]
    assert train_lora(llama_folder, tmp_path, **options) == result
    with pytest.raises(InputError, match=r"other settings \(rank\)"):
        train_lora(llama_folder, tmp_path, **options | {"rank": 3})


def test_the_command_prints_scores_and_a_flag_wins_over_the_file(llama_folder, tmp_path, cli):
    settings, out = tmp_path / "settings.toml", tmp_path / "run"
    arguments = ["train", "lora", "--model", llama_folder, "--settings", settings, "--out", out]
    arguments += ["--categories", 1, "--docs", 1, "--condition", "cloze", "--steps", 1]
    settings.write_text("rank = 2\nepochs = 9\nbatch_size = 2\naccumulation = 2")
    assert "cloze" in cli(*arguments).out
    result = cli(*arguments, "--json").json()
    assert (result["steps"], result["settings"]["training"]["rank"], result["pace"]["accumulation"]) == (
        1,
        2,
        2,
    )
    settings.write_text("trust_remote_code = true")
    assert "trust_remote_code: no such setting" in cli(*arguments).err


@pytest.mark.filterwarnings("error:Could not find a config file")
def test_a_builtin_base_is_saved_and_resumed_without_the_hub(tmp_path, hub):
    asked, options = [], {"categories": 1, "docs": 1, "resume_every": 1, **SMALL, "steps": 2}
    hub.fault = lambda method, path: asked.append(path)
    with pytest.raises(KeyboardInterrupt), counted_steps(interrupt_at=2):
        train_lora("builtin:random-qwen3.5", tmp_path, **options)
    with counted_steps() as steps:
        train_lora("builtin:random-qwen3.5", tmp_path, **options)
    assert (steps.call_count, asked) == (1, [])


def files(folder):
    return {f"inner/{path.name}": path.read_bytes() for path in folder.iterdir()}


def test_a_stopped_run_goes_on_only_from_the_commit_that_it_began_on(llama_folder, tmp_path, hub):
    repo = hub.create("org/stopped", files=files(llama_folder))
    first, options = repo.refs["main"], {"categories": 1, "docs": 1, "resume_every": 2, **SMALL}
    with counted_steps(interrupt_at=4), pytest.raises(KeyboardInterrupt):
        train_lora("org/stopped/inner", tmp_path / "run", **options)
    repo.commit(files(save_tiny("llama", tmp_path / "later", seed=1)), "other weights")
    with counted_steps() as steps:
        result = train_lora("org/stopped/inner", tmp_path / "run", **options)
    assert (steps.call_count, result["model"]["revision"]) == (2, first)


def test_an_adapter_returns_to_the_commit_that_it_was_trained_on(llama_folder, tmp_path, hub):
    repo = hub.create("org/moving", files=files(llama_folder))
    result = train_lora("org/moving/inner", tmp_path / "run", categories=1, docs=1, **SMALL)
    assert result["model"]["revision"] == repo.refs["main"]
    repo.commit(files(save_tiny("llama", tmp_path / "later", seed=1)), "other weights")
    assert (
        evaluate_rules(tmp_path / "run", conditions=["cloze"])["model"]["weights"]
        == result["model"]["weights"]
    )


def test_documents_are_left_out(llama_folder, tmp_path):
    options = {"categories": 1, "docs": 4, **SMALL}
    train_lora(llama_folder, tmp_path / "all", **options)
    first, second, *others = sorted(trained_ids(tmp_path / "all"))
    (tmp_path / "ids.txt").write_bytes(f"\ufeff{first} \r\n\r\n".encode())
    train_lora(llama_folder, tmp_path / "less", leave_out=[tmp_path / "ids.txt", second], **options)
    assert trained_ids(tmp_path / "less") == set(others)
    with pytest.raises(InputError, match="no such id"):
        train_lora(llama_folder, tmp_path / "typo", leave_out=["nothing-d00"], **options)


def test_any_corpus_with_a_text_column_trains(llama_folder, tmp_path, cli):
    corpus = tmp_path / "corpus.jsonl.gz"
    corpus.write_bytes(gzip.compress("\n".join(map(json.dumps, TEXTS)).encode()))
    arguments = ("--corpus", corpus, "--perplexity-text", corpus, "--steps", 2, "--out", tmp_path / "run")
    assert "Perplexity" in cli("train", "lora", "--model", llama_folder, *arguments).out
    assert trained_ids(tmp_path / "run") == {"a", "b"}


def test_every_format_gives_the_same_texts(tmp_path):
    texts = [row["text"] for row in TEXTS]
    (tmp_path / "t.txt").write_text("\n\n".join(texts))
    (tmp_path / "dataset").mkdir()
    pq.write_table(pa.table({"text": texts}), tmp_path / "dataset" / "train.parquet")
    for source in ("t.txt", "dataset/train.parquet", "dataset"):
        assert read_texts(tmp_path / source) == [{"id": str(k), "text": text} for k, text in enumerate(texts)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"body": "x"}', "row 1: there is no `text`"),
        ('{"text": "x"}\n{', "line 2"),
        ('{"id": 1, "text": "x"}\n' * 2, "already taken"),
        ("", "no text"),
    ],
)
def test_a_bad_corpus_names_the_row(tmp_path, content, message):
    (tmp_path / "corpus.jsonl").write_text(content)
    with pytest.raises(InputError, match=message):
        read_texts(tmp_path / "corpus.jsonl")


def test_a_model_that_does_not_load_leaves_no_folder(tmp_path, hub):
    with pytest.raises(InputError, match="cannot be downloaded"):
        train_lora("org/absent", tmp_path / "run", **SMALL)
    assert not (tmp_path / "run").exists()


def test_two_processes_under_accelerate_train_the_same_adapter(llama_folder, tmp_path, cli):
    (tmp_path / "settings.toml").write_text(
        "rank = 2\ndropout = 0\nsteps = 3\nbatch_size = 4\nresume_every = 2"
    )
    arguments = [
        "--model",
        llama_folder,
        "--categories",
        2,
        "--docs",
        3,
        "--settings",
        tmp_path / "settings.toml",
        "--condition",
        "cloze",
    ]
    assert cli("train", "lora", *arguments, "--out", tmp_path / "one").status == 0
    assert train_in_two_processes("lora", *arguments, "--out", tmp_path / "two")["processes"] == 2
    one, two = (
        load_file(tmp_path / name / "final_model/adapter_model.safetensors") for name in ("one", "two")
    )
    torch.testing.assert_close(two, one, atol=2e-5, rtol=0)
