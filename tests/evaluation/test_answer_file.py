from functools import partial
from typing import ClassVar
from unittest.mock import Mock

import pytest

from routebench_dataset import evaluate_rules
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answers import AnswerFile, read_answer_lines
from routebench_dataset.models.api.remote import RemoteModel
from routebench_dataset.models.base import Model

RELEASED = {"name": "model", "weights": "a sample"}
MODEL = RELEASED | {"checksum": "all of them"}
QUESTIONS = {"first": "Which?", "second": "And which?"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "answers.jsonl"


def test_another_checksum_is_another_model(path):
    AnswerFile(path, MODEL, QUESTIONS).add([{"id": "first"}])
    assert list(AnswerFile(path, MODEL | {"device": "cuda"}, QUESTIONS).answers) == ["first"]
    assert list(AnswerFile(path, MODEL | {"model_organism": True}, QUESTIONS).answers) == ["first"]
    with pytest.raises(InputError, match="another model"):
        AnswerFile(path, MODEL | {"checksum": "edited"}, QUESTIONS)


MANY = {str(number): "Which?" for number in range(40)}


def scored(ids, shift=0.0):
    return [{"id": key, "prediction": "Cedar", "scores": [shift - int(key), -1.5]} for key in ids]


def replied(ids):
    return [{"id": key, "prediction": "Cedar"} for key in ids]


def resume(path, description, ask, allow=()):
    description = dict(description)
    AnswerFile(path, description, MANY).verify(Mock(RemoteModel), ask, allow)
    return description.get("allowed")


def test_lines_without_a_checksum_must_be_given_again(path):
    AnswerFile(path, RELEASED, MANY).add(scored(MANY))
    assert resume(path, MODEL, scored, ["unverified-answers"]) is None
    with pytest.raises(InputError, match="this one's differ"):
        resume(path, MODEL, partial(scored, shift=0.1))
    with pytest.raises(InputError, match="another model"):
        resume(path, MODEL | {"weights": "edited"}, scored)


def test_a_server_that_only_replies_cannot_show_that_it_is_the_same(path):
    server = {"name": "mine", "backend": "server", "url": "http://localhost:8000/v1", "snapshot": "mine"}
    AnswerFile(path, server, MANY).add(replied(MANY))
    with pytest.raises(InputError, match="--allow unverified-answers"):
        resume(path, server, replied)
    assert resume(path, server, replied, ["unverified-answers"]) == ["unverified-answers"]


def test_a_hosted_snapshot_identifies_its_model(path):
    released = {"name": "alias", "backend": "anthropic"}
    hosted = released | {"sampled": True, "snapshot": "june"}
    AnswerFile(path, hosted, MANY).add(replied(MANY))
    assert resume(path, hosted, pytest.fail) is None
    with pytest.raises(InputError, match=r"june.*july"):
        resume(path, hosted | {"snapshot": "july"}, replied, ["unverified-answers"])
    AnswerFile(earlier := path.with_name("earlier"), released, MANY).add(replied(MANY))
    assert resume(earlier, hosted, replied, ["unverified-answers"]) == ["unverified-answers"]


def always(queue, prompt):
    return queue


def closure(queue):
    return lambda prompt: queue


class Holder:
    def __init__(self, queue):
        self.queue = queue

    def answer(self, prompt):
        return self.queue


class Backend(Holder, Model):
    description: ClassVar = {"name": "mine", "backend": "constant"}

    def generate(self, prompts, max_tokens, instruction):
        return [self.queue for _ in prompts]


@pytest.mark.parametrize("make", [partial(partial, always), closure, lambda q: Holder(q).answer, Backend])
def test_a_python_model_is_told_apart_by_what_it_holds(path, make):
    ask = partial(evaluate_rules, categories=1, conditions=["direct"], save=path)
    assert ask(make("Cedar")) == ask(make("Cedar"))
    with pytest.raises(InputError, match="a value that it holds"):
        ask(make("Cedar."))  # the same choices, so asking again would not show it


def test_a_function_that_reads_a_file_is_asked_again(path):
    (source := path.with_name("queue.txt")).write_text("Cedar")
    ask = partial(
        evaluate_rules, lambda _: source.read_text(), categories=1, conditions=["direct"], save=path
    )
    ask()
    source.write_text("Birch")
    with pytest.raises(InputError, match="this one's differ"):
        ask()


@pytest.mark.parametrize(("then", "now"), [("", "Log."), ("Log.", ""), ("Log.", "Another log.")])
def test_answers_are_reused_only_under_the_same_documents(path, then, now):
    AnswerFile(path, MODEL, QUESTIONS, contexts={"first": then}).add([{"id": "first"}])
    assert list(AnswerFile(path, MODEL, QUESTIONS, contexts={"first": then}).answers) == ["first"]
    with pytest.raises(InputError, match="other documents"):
        AnswerFile(path, MODEL, QUESTIONS, contexts={"first": now})


def test_a_right_answer_that_has_changed_is_restated_once(path):
    AnswerFile(path, MODEL, QUESTIONS, {"first": {"answer": "Cedar"}}).add([{"id": "first"}])
    for _ in range(2):
        AnswerFile(path, MODEL, QUESTIONS, {"first": {"answer": "Birch"}}).verify(None, pytest.fail, ())
    assert [line["reference"]["answer"] for line in read_answer_lines(path)] == ["Cedar", "Birch"]


def test_reading_passes_over_a_cut_line_and_leaves_it(path):
    AnswerFile(path, MODEL, QUESTIONS).add([{"id": "first"}, {"id": "second"}])
    path.write_bytes(cut := path.read_bytes()[:-9])
    assert [line["id"] for line in read_answer_lines(path)] == ["first"]
    assert path.read_bytes() == cut


def test_the_last_releases_replies_are_read_again_or_asked_again(path):
    choice = {"method": "parsed reply", "prediction": "Cedar"}
    lines = [
        choice | {"id": "0", "reply": "Not Cedar."},
        choice | {"id": "1", "reply": "Cedar.\nThe next one was sent to Birch."},
        choice | {"id": "2", "reply": "Cedar", "prediction": None},  # it was cut off
        {"id": "3", "reply": "0.5", "prediction": 0.5, "extra_predictions": [1.0]},
    ]
    references = {key: {"choices": ["Cedar", "Birch"]} for key in MANY}
    AnswerFile(path, MODEL, MANY, references).add(lines)
    assert len(AnswerFile(path, MODEL, MANY, references).answers) == 4
    path.write_text(path.read_text().replace('"format_version": 2', '"format_version": 1'))
    answers = AnswerFile(path, MODEL, MANY, references).answers
    assert answers.pop("0")["prediction"] != "Cedar"
    assert {key: line["prediction"] for key, line in answers.items()} == {"1": "Cedar", "2": None}
