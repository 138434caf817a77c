import json
import os
import shutil
from unittest.mock import Mock

import pytest
from transformers import AutoModelForCausalLM

from routebench_dataset import InputError, load_run, train_lora
from routebench_dataset.models import identity
from routebench_dataset.models.load import load_model
from tests.tiny import save_tiny


def train(folder):
    (folder / "text.txt").write_text("The chair is painted.")
    options = {"categories": 1, "docs": 1, "conditions": [], "perplexity_text": folder / "text.txt"}
    return train_lora(folder / "base", folder / "run", steps=1, batch_size=1, rank=2, **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    save_tiny("llama", folder / "base", num_hidden_layers=4)
    train(folder)
    shutil.copytree(folder / "base", folder / "original")
    return folder


@pytest.fixture
def base(trained):
    yield trained / "base"
    shutil.copytree(trained / "original", trained / "base", dirs_exist_ok=True)


def replace(path):
    """Keeps the file loadable, with its size, its end and its time of modification."""
    content, before = bytearray(path.read_bytes()), path.stat()
    place = (
        8 + int.from_bytes(content[:8], "little") if path.suffix == ".safetensors" else content.index(b" ")
    )
    content[place] ^= 1 if path.suffix == ".safetensors" else ord(" ") ^ ord("\t")
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
def test_a_replaced_base_is_not_taken_for_the_old_one(trained, base, name):
    replace(base / name)
    for use in (
        lambda: train(trained),
        lambda: load_model(trained / "run"),
        lambda: load_run(trained / "run", checkpoint=0, base=AutoModelForCausalLM.from_pretrained(base)),
    ):
        with pytest.raises(InputError, match=rf"has changed \({name}\)"):
            use()


def test_a_copy_is_the_same_base_and_another_one_must_be_allowed(trained, tmp_path):
    copy = shutil.copytree(trained / "original", tmp_path / "copy")
    (copy / "README.md").write_text("My model.")
    assert "allowed" not in load_model(copy, adapter=trained / "run", allow=["other-base"]).description
    replace(copy / "model.safetensors")
    with pytest.raises(InputError, match="--allow other-base"):
        load_run(trained / "run", base=copy)
    load_run(trained / "run", base=copy, allow=["other-base"])
    assert load_model(copy, adapter=trained / "run", allow="other-base").description["allowed"] == [
        "other-base"
    ]


def test_a_run_from_before_the_checksums_is_still_finished(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "copy")
    header = json.loads((folder / "run" / "run.json").read_text())
    del header["base_files"]
    (folder / "run" / "run.json").write_text(json.dumps(header))
    assert train(folder) | {"folder": None} == train(trained) | {"folder": None}


def test_a_file_is_read_once_for_all_the_runs_of_a_sweep(base, monkeypatch):
    first = identity.base_files(base)
    monkeypatch.setattr(identity, "xxh3_128", hasher := Mock(wraps=identity.xxh3_128))
    assert (identity.base_files(base), hasher.call_count) == (first, 0)
    replace(base / "config.json")
    assert (identity.changed_files(first, identity.base_files(base)), hasher.call_count) == (
        "config.json",
        1,
    )
