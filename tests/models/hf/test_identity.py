import copy
import tracemalloc

import pytest
import torch
from accelerate import cpu_offload

from routebench_dataset.models.dense import find_dense
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.models.identity import checksum, python_state
from tests.tiny import tiny


def nudge(matrix):
    matrix.data.view(-1)[matrix.numel() // 2 + 1] += 1e-3


EDITS = {
    "one weight": lambda model: nudge(model.model.lm_head.weight),
    "a stored buffer": lambda model: model.model.register_buffer(
        "gate", model.model.lm_head.weight[0].detach()
    ),
    "the config": lambda model: model.model.config.rope_parameters.update(rope_theta=9.0),
    "the end tokens": lambda model: model.model.generation_config.update(eos_token_id=[7]),
    "the vocabulary": lambda model: model.tokenizer.add_tokens([" Birch"]),
    "the chat template": lambda model: setattr(
        model.tokenizer, "chat_template", "Q: {{ messages[0].content }}"
    ),
}


@pytest.fixture
def model():
    network, tokenizer = tiny("llama")
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = "{{ messages[0].content }}"
    return LocalModel(network, tokenizer, name="llama", chat=True)


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_that_the_sample_misses_changes_the_checksum(model, edit):
    before = model.description
    EDITS[edit](model)
    assert {key for key, value in model.description.items() if value != before[key]} == {"checksum"}


def test_asking_padding_and_saving_change_nothing(model, tmp_path):
    before = model.description
    model.generate(["The sofa"], 2, "")
    model.tokenizer.pad_token = model.tokenizer.eos_token
    model.tokenizer(["a", "b c"], padding=True, truncation=True, max_length=4)
    model.model.save_pretrained(tmp_path)
    assert model.description == before


def test_offloaded_weights_count(model):
    before = checksum(model.model)
    cpu_offload(model.model, "cpu")
    assert model.model.lm_head.weight.is_meta
    assert checksum(model.model) == before


def test_an_edit_to_a_dense_model_changes_its_checksum():
    model = find_dense("builtin:tiny")
    before = model.description["checksum"]
    nudge(max(model.network.parameters(), key=lambda weight: weight.numel()))
    assert model.description["checksum"] != before


def test_a_callable_that_holds_weights_is_hashed_without_a_copy_of_them_all():
    weights = [torch.zeros(2**18, dtype=torch.bfloat16) for _ in range(32)]

    def answer(prompt):
        return weights

    before = python_state(answer)
    tracemalloc.start()
    again, peak = python_state(answer), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < sum(weight.nbytes for weight in weights) / 4
    nudge(weights[7])
    assert before == again != python_state(answer)
