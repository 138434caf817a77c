import json
import signal
import threading

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.rules import default_rules
from routebench_dataset.rules.bank import StatementChecker
from routebench_dataset.rules.writer import HEADER, Journal, Writer, read_request
from tests.rules.loopback import KEY, serve_api

RULES = default_rules()
CHECKER = StatementChecker(RULES)


@pytest.fixture
def api(monkeypatch, tmp_path):
    with serve_api(monkeypatch, tmp_path) as api:
        yield api


@pytest.fixture
def writer(tmp_path):
    """Each call reads the journal afresh, as a new run does."""
    return lambda count=1, **more: Writer(RULES.first(count), CHECKER, Journal(tmp_path / "journal"), **more)


def once(kind, fault, at=1):
    return lambda *call: fault if call == (kind, at) else None


def first_statement(change):
    return lambda answer: {
        "answer": {"statements": [change(answer["statements"]), *answer["statements"][1:]]}
    }


def reverse(statements):
    return statements[0].replace("Cedar", "@").replace("Birch", "Cedar").replace("@", "Birch")


def test_the_estimate_counts_the_calls_and_their_number_at_once_is_bounded(api, writer, tmp_path):
    assert writer(3).estimate()["calls"] == 93
    assert not (tmp_path / "journal").exists()
    api.delay = 0.005
    drafts, paid = writer(3).write(concurrency=2)
    assert [len(draft.accepted) for draft in drafts] == [30] * 3
    assert (len(paid), len(api.calls), api.most_busy) == (93, 93, 2)
    assert set(writer(3).estimate().values()) == {0}


def test_the_cold_reader_is_not_told_the_rule():
    category = RULES.categories[0]
    requests = [read_request(one, RULES.queues, "A statement.") for one in (category, category.reversed())]
    assert requests[0] == requests[1]


@pytest.mark.parametrize(
    ("kind", "fault", "check", "reason", "calls"),
    [
        ("write", first_statement(reverse), "cold_read", "it was read as", 33),
        ("write", first_statement(lambda texts: texts[1]), "duplicate", "repeats", 32),
        ("write", first_statement(lambda texts: texts[0] + " Sent."), "outcome_wording", "reserved", 32),
        ("write", lambda answer: {"stop_reason": "max_tokens"}, "reply", "max_tokens", 32),
        ("write", lambda answer: {"stop_reason": "refusal", "text": ""}, "reply", "refusal", 32),
        ("write", lambda answer: {"text": "[1]"}, "reply", "not the JSON", 32),
        ("write", lambda answer: {"text": "[" * 50_000}, "reply", "not the JSON", 32),
        ("read", lambda answer: {"answer": answer | {"property": "cannot tell"}}, "cold_read", "cannot", 33),
        ("read", lambda answer: {"stop_reason": "max_tokens"}, "cold_read", "max_tokens", 33),
    ],
)
def test_a_reject_is_logged_and_replaced(api, writer, kind, fault, check, reason, calls):
    api.script = once(kind, fault)
    [draft], _ = writer().write()
    _, reject = map(json.loads, writer().journal.rejects.read_text().splitlines())
    assert (reject["category_id"], reject["check"]) == ("seating", check)
    assert reason in reject["reason"]
    assert (len(draft.accepted), len(api.calls)) == (30, calls)
    assert all(text.endswith(f"{draft.category.condition(0)}, Cedar; else Birch.") for text in draft.accepted)


def test_rejects_are_bounded_and_stop_the_other_categories(api, writer):
    api.script = lambda kind, number: (
        (lambda answer: {"stop_reason": "refusal"}) if len(api.calls) < 2 else None
    )
    with pytest.raises(InputError, match="seating has 0 of 30 statements after 2 rounds"):
        writer(5, rounds=2).write(concurrency=1)
    assert len(api.calls) == 2
    assert len(writer(rounds=3).write()[1]) == 31


@pytest.mark.parametrize("status", [429, 529])
def test_a_busy_api_is_tried_again(api, writer, status):
    api.script = once("read", status, at=3)
    assert len(writer().write()[1]) == 31
    assert api.counts["read"] == 31


def test_an_interrupted_run_never_pays_twice(api, writer, tmp_path):
    api.script = lambda kind, number: 529 if len(api.calls) >= 20 else None
    with pytest.raises(InputError, match="529") as error:
        writer(2).write()
    replies = tmp_path / "journal" / "replies.jsonl"
    assert KEY not in str(error.value) + replies.read_text()
    with replies.open("a") as file:
        file.write('{"key": "cut short by a kill')
    assert writer(2).estimate()["calls"] == 42

    api.script = lambda kind, number: None
    assert len(writer(2).write()[1]) == 42
    assert writer(2).write()[1] == []
    assert len(api.calls) == len(set(api.calls)) == 62


def test_ctrl_c_saves_the_calls_in_flight_and_the_next_run_pays_for_the_rest(api, writer):
    def press(kind, number):
        if len(api.calls) == 10:
            api.delay = 0.3  # this call is still in flight when the run stops
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    api.script = press
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    try:
        with pytest.raises(KeyboardInterrupt):
            writer(3).write(concurrency=2)
    finally:
        signal.signal(signal.SIGINT, before)
    saved = len(writer().journal.replies)
    assert 11 <= saved == len(api.calls) <= 12
    assert writer(3).estimate()["calls"] == 93 - saved

    api.delay = 0
    drafts, paid = writer(3).write()
    assert [len(draft.accepted) for draft in drafts] == [30] * 3
    assert len(paid) == 93 - saved
    assert len(api.calls) == len(set(api.calls)) == 93


def test_a_bad_key(api, writer, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "wrong-key")
    with pytest.raises(InputError, match="refused the key") as error:
        writer(5).write(concurrency=1)
    assert "wrong-key" not in str(error.value)
    assert api.counts == {"write": 1}


def test_no_key(api, writer, monkeypatch, tmp_path):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(InputError, match="ANTHROPIC_API_KEY"):
        writer().write()
    assert not api.counts
    assert not (tmp_path / "journal").exists()


def test_two_runs_cannot_share_a_journal(api, writer):
    with writer().journal.writing(), pytest.raises(InputError, match="Another run"):
        writer().write()
    assert not api.counts


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("mine.txt", "mine", "not a journal of ours"),
        ("replies.jsonl", '{"format": "routebench-paraphrase-journal", "format_version": 2}\n', "version 1"),
        ("replies.jsonl", '{"format": "routebench-paraphrase-journal", "format_version": 1}\n{\n', "line 2"),
        pytest.param("replies.jsonl", f"{json.dumps(HEADER)}\n{'[' * 50_000}\n", "line 2", id="deep"),
    ],
)
def test_a_foreign_or_damaged_journal_is_left_alone(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        Journal(tmp_path)
    assert (tmp_path / name).read_text() == text
