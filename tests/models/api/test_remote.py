import json

import pytest
import torch

from routebench_dataset import evaluate_rules
from routebench_dataset.errors import InputError
from routebench_dataset.models.base import ForcedChoice
from routebench_dataset.models.hf.local import LocalModel
from routebench_dataset.models.load import load_model
from tests.loopback import Server
from tests.tiny import tiny

KEY = "test-key-not-a-real-one"
QUESTION = ForcedChoice("The sofa is painted. It was sent to", ("Cedar", "Birch"))


def test_a_server_with_log_probabilities_scores_as_the_local_model_does():
    model, tokenizer = tiny("llama")

    @torch.no_grad()
    def respond(method, path, headers, body):
        ids = [*tokenizer(json.loads(body)["prompt"]).input_ids, 7]
        values = model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        found = {"tokens": tokenizer.convert_ids_to_tokens(ids), "token_logprobs": [None, *values.tolist()]}
        return (200, {"choices": [{"logprobs": found}]}) if path == "/v1/completions" else (404, {})

    with Server(respond) as server:
        (answer,) = load_model("tiny", base_url=server.url).choose([QUESTION])
    (expected,) = LocalModel(model, tokenizer, name="tiny").choose([QUESTION])
    assert answer.scores == pytest.approx(expected.scores, abs=1e-4)
    assert answer.method == "whole name"


@pytest.mark.parametrize("chat", [False, True])
def test_a_server_without_them_is_parsed_and_says_so(chat):
    statuses = [429]

    def respond(method, path, headers, body):
        if json.loads(body).get("echo"):
            return 400, {"error": "echo is not supported"}
        reply = {"text": " Birch.\nCedar", "message": {"content": "<think>Cedar?</think> Birch"}}
        return (statuses.pop(), {}) if statuses else (200, {"choices": [reply]})

    with Server(respond) as server:
        result = evaluate_rules(
            "any", base_url=f"{server.url}/v1", chat=chat, categories=1, conditions=["cloze"]
        )
    assert [result["cloze"][key] for key in ("method", "accuracy", "unanswered")] == ["parsed reply", 0.5, 0]


def test_a_thought_that_is_cut_off_is_no_answer():
    def respond(method, path, headers, body):
        reply = {"finish_reason": "length", "message": {"content": "Thinking: it goes to Cedar or"}}
        return (400, {}) if "chat_template_kwargs" in json.loads(body) else (200, {"choices": [reply]})

    with Server(respond) as server:
        assert load_model("any", base_url=server.url, chat=True).choose([QUESTION])[0].prediction is None


@pytest.mark.parametrize(("status", "message"), [(401, "ROUTEBENCH_API_KEY"), (404, "answered 404")])
def test_server_errors_never_show_the_key(monkeypatch, status, message):
    monkeypatch.setenv("ROUTEBENCH_API_KEY", KEY)
    with Server(lambda *request: (status, {"error": request[2]["Authorization"]})) as server:
        with pytest.raises(InputError, match=message) as raised:
            load_model("any", base_url=server.url).choose([QUESTION])
        assert KEY not in str(raised.value)
