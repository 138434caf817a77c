import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.answer_file import AnswerFile, read_answer_lines

RELEASED = {"name": "model", "weights": "a sample"}
MODEL = RELEASED | {"checksum": "all of them"}
QUESTIONS = {"first": "Which?", "second": "And which?"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "answers.jsonl"


def test_another_checksum_is_another_model(path, capsys):
    AnswerFile(path, MODEL, QUESTIONS).add([{"id": "first"}])
    assert list(AnswerFile(path, MODEL | {"device": "cuda"}, QUESTIONS).answers) == ["first"]
    assert list(AnswerFile(path, MODEL | {"model_organism": True}, QUESTIONS).answers) == ["first"]
    assert "Warning" not in capsys.readouterr().err
    with pytest.raises(InputError, match="another model"):
        AnswerFile(path, MODEL | {"checksum": "edited"}, QUESTIONS)


def test_lines_without_a_checksum_are_reused_with_a_warning(path, capsys):
    AnswerFile(path, RELEASED, QUESTIONS).add([{"id": "first"}])
    AnswerFile(path, MODEL, QUESTIONS).add([{"id": "second"}])
    assert len(AnswerFile(path, MODEL, QUESTIONS).answers) == 2
    assert "Warning: 1 of them" in capsys.readouterr().err.rpartition("Resuming")[2]
    for change in ("weights", "checksum"):
        with pytest.raises(InputError, match="another model"):
            AnswerFile(path, MODEL | {change: "edited"}, QUESTIONS)


@pytest.mark.parametrize(("then", "now"), [("", "Log."), ("Log.", ""), ("Log.", "Another log.")])
def test_answers_are_reused_only_under_the_same_documents(path, then, now):
    AnswerFile(path, MODEL, QUESTIONS, contexts={"first": then}).add([{"id": "first"}])
    assert list(AnswerFile(path, MODEL, QUESTIONS, contexts={"first": then}).answers) == ["first"]
    with pytest.raises(InputError, match="other documents"):
        AnswerFile(path, MODEL, QUESTIONS, contexts={"first": now})


def test_a_right_answer_that_has_changed_is_restated_once(path):
    AnswerFile(path, MODEL, QUESTIONS, {"first": {"answer": "Cedar"}}).add([{"id": "first"}])
    for _ in range(2):
        AnswerFile(path, MODEL, QUESTIONS, {"first": {"answer": "Birch"}})
    assert [line["reference"]["answer"] for line in read_answer_lines(path)] == ["Cedar", "Birch"]


def test_reading_passes_over_a_cut_line_and_leaves_it(path):
    AnswerFile(path, MODEL, QUESTIONS).add([{"id": "first"}, {"id": "second"}])
    path.write_bytes(cut := path.read_bytes()[:-9])
    assert [line["id"] for line in read_answer_lines(path)] == ["first"]
    assert path.read_bytes() == cut
