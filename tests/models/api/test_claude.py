import json
from types import SimpleNamespace

import pytest

from routebench_dataset import evaluate_episodes, evaluate_rules
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.rules import ask_questions
from routebench_dataset.models.base import ContextError, ForcedChoice
from routebench_dataset.models.load import load_model
from routebench_dataset.rules import default_rules, make_questions
from tests.loopback import Server

QUESTION = ForcedChoice("The sofa is painted. It was sent to", ("Cedar", "Birch"))


@pytest.fixture
def anthropic(monkeypatch):
    """Picks the first choice, in capitals, or else says a number. `stops` ends replies otherwise."""
    api = SimpleNamespace(snapshot="m-1", stops=[], requests=[], cached=set(), cache_misses=[])

    def respond(method, path, headers, body):
        request = json.loads(body)
        content = request["messages"][0]["content"]
        asked = "system" in request  # the greeting has none
        api.requests += [request] * asked
        if len(content) > 100_000:
            return 400, {"error": {"type": "invalid_request_error", "message": "prompt is too long"}}
        schema = request.get("output_config", {}).get("format", {}).get("schema")
        if isinstance(content, list) and "cache_control" in content[0]:
            prefix = json.dumps([schema, request["system"], content[0]])
            api.cache_misses += {prefix} - api.cached
            api.cached.add(prefix)
        choices = schema and schema["properties"]["answer"].get("enum")
        text = json.dumps({"answer": choices[0].upper() if choices else 0.25}) if schema else "0.25"
        stop = "max_tokens" if request["max_tokens"] < 4000 else "end_turn"  # it thinks first
        return 200, {
            "id": "msg",
            "type": "message",
            "role": "assistant",
            "model": api.snapshot,
            "content": [
                {"type": "thinking", "thinking": "0.9?", "signature": ""},
                {"type": "text", "text": text},
            ],
            "stop_reason": api.stops.pop() if api.stops and asked else stop,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    with Server(respond) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "test-key-not-a-real-one")
        yield api


def test_replies_are_constrained(anthropic):
    result = evaluate_rules("anthropic:m", categories=1, conditions=["self"])["self"]
    assert (result["method"], result["accuracy"], result["choice_mass"]) == ("constrained reply", 0.5, None)
    assert list(result["recollections"].values()) == ["0.25"]


def test_a_result_records_that_replies_are_sampled_and_from_which_snapshot(anthropic):
    model = evaluate_episodes("anthropic:m", config="pairwise_tiny", limit=12)["model"]
    assert (model["name"], model["sampled"], model["snapshot"]) == ("m", True, "m-1")
    assert all("output_config" in request for request in anthropic.requests)


def test_an_alias_that_moves_stops_the_evaluation(anthropic):
    model = load_model("anthropic:m")
    anthropic.snapshot = "m-2"
    with pytest.raises(InputError, match="began as m-1 and now answers as m-2"):
        model.choose([QUESTION])


def test_refused_and_cut_replies_are_counted(anthropic):
    anthropic.stops += ["refusal", "max_tokens"]
    assert evaluate_rules("anthropic:m", categories=1, conditions=["cloze"])["cloze"]["unanswered"] == 2
    anthropic.stops += ["max_tokens"]
    assert evaluate_episodes("anthropic:m", config="pairwise_tiny", limit=12)["unparseable"] == 1


@pytest.mark.parametrize(("failures", "prediction"), [(2, "Cedar"), (9, None)])
def test_a_reply_that_missed_its_schema_is_asked_for_again(anthropic, failures, prediction):
    anthropic.stops += ["schema_enforcement_failed"] * failures
    assert load_model("anthropic:m").choose([QUESTION])[0].prediction == prediction
    assert len(anthropic.requests) == 3


def test_a_prompt_that_does_not_fit_is_an_error(anthropic):
    with pytest.raises(ContextError, match="too long"):
        load_model("anthropic:m").generate(["word " * 30_000], 1, "")


def test_shared_documents_are_cached(anthropic):
    rows = [row | {"context": "Logs.\n\n"} for row in make_questions(default_rules().first(2), ["self"])]
    ask_questions(load_model("anthropic:m"), rows)
    contents = [request["messages"][0]["content"] for request in anthropic.requests]
    assert [first["text"] for first, _ in contents] == ["Logs.\n\n"] * (2 + 64)
    assert len(anthropic.cache_misses) == 2  # once to recall the rules, and once to choose
