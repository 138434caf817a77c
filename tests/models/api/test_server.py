"""Stand-ins for the servers that cannot run here, each with the habits of the real one."""

import json
import math
import threading
import time

import pytest

from routebench_dataset import evaluate_episodes, evaluate_rules
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answers import read_answer_lines
from routebench_dataset.models.base import ContextError, ForcedChoice
from routebench_dataset.models.load import load_model
from tests.loopback import Server

QUESTION = ForcedChoice("The sofa is painted. It was sent to", ("Cedar", "Birch"))


def serving(answer, models=()):
    """`answer(body, prompt)` gives a completion, or a status and an error. `.bodies` keeps the requests."""

    def respond(method, path, headers, raw):
        if path == "/v1/models":
            return 200, {"data": models}
        if not path.endswith("/completions"):
            return 404, {}
        server.bodies.append(body := json.loads(raw))
        found = answer(body, body.get("prompt") or body["messages"][0]["content"])
        return found if isinstance(found, tuple) else (200, found)

    server = Server(respond)
    server.bodies = []
    return server


def completion(text, logprobs=None, **more):
    return {"choices": [{"text": text, "message": {"content": text}, "logprobs": logprobs}], **more}


def steps(*lists):
    """Log-probabilities in a chat's shape. The first token of each list is the one that was written."""
    tops = [[{"token": token, "logprob": value} for token, value in top.items()] for top in lists]
    return {"content": [{**top[0], "top_logprobs": top} for top in tops]}


def choose(server, **options):
    return load_model("any", base_url=server.url, **options).choose([QUESTION])[0]


@pytest.mark.parametrize(
    ("lists", "prediction", "scores"),
    [
        ({"": {" the": -1, " Birch": -2, " Cedar": -3}}, "Birch", [-3, -2]),
        ({"": {" Bir": -1, " Cedar": -2, " a": -9}, " Bir": {"d": -0.1, "ch": -3}}, "Cedar", [-2, -4]),
        ({"": {" the": -1, " Birch": -2, " a": -3}}, "Birch", None),  # Cedar is at most -3
        ({"": {" the": -1, " a": -2}}, None, None),
        ({"": {" the": -1, " B": -2, " a": -3}, " B": {"irch": -2}}, None, None),  # Cedar may be above -4
        ({"": {" Ce": -1, " Birch": -2, " a": -3}, " Ce": {"ll": -0.5}}, None, None),
    ],
)
@pytest.mark.parametrize("shape", [steps, lambda top: {"tokens": list(top)[:1], "top_logprobs": [top]}])
def test_top_log_probabilities_decide_only_what_they_prove(lists, prediction, scores, shape):
    def answer(body, prompt):
        return completion(" the", shape(lists[prompt.rpartition("sent to")[2]]))

    with serving(answer) as server:
        found = choose(server)
    assert (found.prediction, found.scores) == (prediction, scores)
    assert found.method == ("top log-probabilities" if prediction else "parsed reply")


def test_the_result_names_the_method_and_the_mass_of_the_choices():
    with serving(lambda *_: completion(" a", steps({" a": -1, " Birch": -2, " Cedar": -3}))) as server:
        result = evaluate_rules("any", base_url=server.url, categories=1, conditions=["cloze"])["cloze"]
    assert result["method"] == "top log-probabilities"
    assert result["choice_mass"] == pytest.approx(math.exp(-2) + math.exp(-3))


@pytest.mark.parametrize(
    ("lists", "prediction", "method"),
    [
        ([{"C": -0.1, "B": -3}, {"edar": -0.1}], "Cedar", "top log-probabilities"),
        ([{" Birch": -0.1, " Cedar": -3}], "Birch", "top log-probabilities"),
        ([{"**": -0.1, "Birch": -3, "Cedar": -4}, {"Cedar": 0}, {"**": 0}], "Cedar", "parsed reply"),
        ([{"<think>": -0.1, "Birch": -8, "Cedar": -9}, {"Hm": 0}], None, "parsed reply"),
    ],
)
def test_a_chat_is_judged_by_the_lists_of_its_answer(lists, prediction, method):
    text = "".join(next(iter(top)) for top in lists)
    with serving(lambda *_: completion(text, steps(*lists))) as server:
        found = choose(server, chat=True)
    assert (found.prediction, found.method) == (prediction, method)


def test_a_continuation_is_never_forced_into_a_choice():
    def answer(body, prompt):
        return completion(body.get("structured_outputs", {"choice": [" a"]})["choice"][-1], steps({" a": -1}))

    with serving(answer) as server, pytest.raises(InputError, match="scores whole answers"):
        evaluate_rules("any", base_url=server.url, categories=2, conditions=["direct"])


def structured(body, prompt):
    """Rambles, unless it is given a schema."""
    if "response_format" not in body:
        return completion("Cedar trees are tall.", steps({"Cedar": -1, "Birch": -2}))
    wanted = body["response_format"]["json_schema"]["schema"]["properties"]["answer"]
    return completion(json.dumps({"answer": wanted.get("enum", [-0.25])[-1]}))


def test_a_chat_is_asked_for_json_where_the_server_takes_a_schema(tmp_path):
    with serving(structured) as server:
        found = choose(server, chat=True)
        options = {"config": "pairwise_tiny", "limit": 12, "save": tmp_path / "answers.jsonl"}
        evaluate_episodes("any", base_url=server.url, chat=True, **options)
    assert (found.prediction, found.method) == ("Birch", "constrained reply")
    assert {line["prediction"] for line in read_answer_lines(options["save"])} == {-0.25}


def test_the_snapshot_is_recorded_without_its_folder_and_may_not_change():
    served = {"model": "/home/someone/first.gguf"}
    with serving(lambda *_: completion(" Birch.", **served)) as server:
        model = load_model("any", base_url=server.url)
        assert (model.description["snapshot"], "sampled" in model.description) == ("first.gguf", False)
        served["model"] = "second.gguf"
        with pytest.raises(InputError, match="would mix two models"):
            model.choose([QUESTION])


def vllm(body, prompt):
    """Echoes a token a word. Only the adapter `applied` changes anything."""
    tokens = [*prompt.split(), "next"]
    values = [None] + [-2.0 if body["model"] == "applied" else -1.0] * (len(tokens) - 1)
    if body["model"] == "with-saved-modules":
        return 404, {"error": {"message": "The model does not exist."}}
    text = " 0.55" if body.get("repetition_penalty", 1.1) == 1 else " 0.57"
    return completion(text, {"tokens": tokens, "token_logprobs": values})


def test_vllm_is_told_to_apply_no_penalty():
    with serving(vllm) as server:
        assert load_model("base", base_url=server.url).generate(["y="], 4, "") == ["0.55"]


@pytest.mark.parametrize(
    ("name", "message"), [("ignored", "has not applied the adapter"), ("with-saved-modules", "merge it")]
)
def test_an_adapter_that_vllm_does_not_serve_is_an_error(name, message):
    models = [{"id": "base"}, {"id": "applied", "parent": "base"}, {"id": "ignored", "parent": "base"}]
    with serving(vllm, models) as server:
        assert load_model("applied", base_url=server.url).choose([QUESTION])[0].scores == [-2, -2]
        with pytest.raises(InputError, match=message):
            load_model(name, base_url=server.url)


def ollama(context=10_000, kept=None):
    def answer(body, prompt):
        tokens = len(prompt.split()) + 30  # the chat template's
        usage = {"prompt_tokens": tokens if tokens <= context else kept}
        text = "Birch" if body.get("reasoning_effort") == "none" else ""
        return completion(text, usage=usage, system_fingerprint="fp_ollama")

    return answer


def test_ollama_is_asked_as_a_chat_without_thinking(capsys):
    with serving(ollama()) as server:
        model = load_model("any", base_url=server.url)
        assert (model.description["chat"], model.choose([QUESTION])[0].prediction) == (True, "Birch")
    assert "chat template" in capsys.readouterr().err


@pytest.mark.parametrize("kept", [500, 250])
@pytest.mark.parametrize("words", [490, 5000])
@pytest.mark.parametrize("fitting", ["word " * 400, "a-long-word " * 400])
def test_a_prompt_that_ollama_cut_is_an_error(kept, words, fitting):
    with serving(ollama(500, kept)) as server:
        model = load_model("any", base_url=server.url, chat=True, calls_at_once=1)
        assert model.generate([fitting] * 20, 4, "") == ["Birch"] * 20
        assert len(server.bodies) == 1 + 20 + 3  # one of them was counted
        with pytest.raises(ContextError, match=f"read {kept} tokens"):
            model.generate([fitting.split()[0].join([" "] * words)], 4, "")


def test_a_reasoning_model_is_asked_with_what_it_takes():
    taken = {"model", "messages", "max_completion_tokens", "response_format"}

    def answer(body, prompt):
        if unknown := sorted(set(body) - taken):
            return 400, {"error": {"message": "Unsupported parameter.", "param": unknown[0]}}
        if body["max_completion_tokens"] < 2000 or "response_format" not in body:
            return completion("")
        choices = body["response_format"]["json_schema"]["schema"]["properties"]["answer"]["enum"]
        return completion(json.dumps({"answer": choices[-1]}))

    with serving(answer) as server:
        model = load_model("any", base_url=server.url, chat=True)
        (found,) = model.choose([QUESTION])
    assert (found.prediction, found.method) == ("Birch", "constrained reply")
    assert model.description["sampled"]


def test_a_rejected_field_does_not_take_the_others_with_it():
    def answer(body, prompt):
        if "repetition_penalty" in body:
            return 422, {"detail": "Unexpected fields in the request: {'repetition_penalty'}"}
        return completion(" Birch. The next sofa is not painted.")

    with serving(answer) as server:
        assert choose(server).prediction == "Birch"
    assert (server.bodies[-1]["temperature"], server.bodies[-1]["frequency_penalty"]) == (0, 0)


@pytest.mark.parametrize(
    "evaluate",
    [
        lambda **options: evaluate_rules("any", categories=3, conditions=["direct"], **options)["direct"],
        lambda **options: evaluate_episodes("any", config="pairwise_tiny", limit=96, **options),
    ],
)
def test_unusable_replies_stop_the_evaluation_and_are_not_saved(evaluate, tmp_path):
    with serving(lambda *_: completion(" the depot")) as server:
        with pytest.raises(InputError, match=r"32 of the first 32 .*'the depot'.*--chat.*--keep-going"):
            evaluate(base_url=server.url, save=tmp_path / "answers.jsonl")
        assert len(server.bodies) < 48
        assert not (tmp_path / "answers.jsonl").read_text()
        result = evaluate(base_url=server.url, keep_going=True)
    assert result.get("unanswered", result.get("unparseable")) == 96


@pytest.mark.parametrize("calls", [1, 3])
def test_calls_at_once(calls):
    together, inside, most = threading.Barrier(calls, timeout=20), [], []

    def answer(body, prompt):
        if prompt == "wait":
            inside.append(prompt)
            together.wait()
            time.sleep(0.01)
            most.append(len(inside))
            inside.pop()
        return completion("0")

    with serving(answer) as server:
        load_model("any", base_url=server.url, calls_at_once=calls).generate(["wait"] * 6, 1, "")
    assert max(most) == calls


def test_options_of_servers_are_checked(llama_folder):
    with pytest.raises(InputError, match="calls_at_once does not apply"):
        load_model(llama_folder, calls_at_once=2)
    with serving(vllm) as server, pytest.raises(InputError, match="1 or more"):
        load_model("any", base_url=server.url, calls_at_once=0)
