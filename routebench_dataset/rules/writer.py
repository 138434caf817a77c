"""Writing a paraphrase bank through the Anthropic API.

Every reply is saved in a journal. A category's draft is a pure function of the replies, so replaying the
journal resumes a run exactly, and no call is paid for twice.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from routebench_dataset.anthropic_api import Client, Reply
from routebench_dataset.errors import InputError
from routebench_dataset.files import LOCK, MOVE_AWAY, is_ours, json_lines, json_sha256, parse_json, write_text
from routebench_dataset.formats import Format
from routebench_dataset.locks import locked
from routebench_dataset.progress import progress
from routebench_dataset.release.results import SpendingEstimate
from routebench_dataset.rules.bank import (
    MAX_SENTENCES,
    MAX_WORDS,
    RESERVED,
    STATEMENTS,
    StatementChecker,
    fill_noun,
    stated_rule,
)
from routebench_dataset.rules.category import Category, RuleSet
from routebench_dataset.rules.wording import NOUN, fixed_rule

MODEL = "claude-sonnet-5-6"
CONCURRENCY = 4
ROUNDS = 5
UNCLEAR = "cannot tell"
HEADER = {"format": "routebench-paraphrase-journal", "format_version": Format.JOURNAL.version}

# For estimates only.
CHARACTERS_PER_TOKEN = 4
TOKENS_PER_STATEMENT = 45
TOKENS_PER_READING = 30


@dataclass(frozen=True)
class Request:
    prompt: str
    schema: dict[str, Any]
    max_tokens: int
    """Far above what the answer needs: a model may think first, and a truncated reply is paid for too."""
    attempt: int = 0
    """Tells a second try from the first, whose reply is in the journal."""


def _write_request(
    category: Category, queues: tuple[str, str], count: int, accepted: Sequence[str], attempt: int
) -> Request:
    others = [item.positive for k, item in enumerate(category.properties) if k != category.deciding]
    prompt = f"""\
We are making documents for an experiment on whether language models learn rules. In an imaginary depot, \
every item of one kind (such as the {_quote(category.train_nouns[0])}) joins one of two queues.

An item that {_quote(category.condition(0))} joins the queue {_quote(queues[0])}.
An item that {_quote(category.condition(1))} joins the queue {_quote(queues[1])}.
The depot also notes these, which never affect the queue: {_quote(others)}.

Number of statements of this rule to write: {count}. Each must meet all six requirements.

1. Call the item {NOUN}, braces included, and nothing else. Code will put various singular nouns there, so \
write "the", "each", "every" or "any" before it, never "a" or "an", and never make it plural.
2. Give the whole rule, the right way round: the property that decides, the queue when it holds and the \
queue when it does not. Spell both queue names exactly as above.
3. Make clear, outright or by implication, that nothing else affects the queue.
4. Sound like a different author each time: a hurried note, a formal policy, an if-then, an explanation, a \
one-line summary. Range from a single clause to {MAX_SENTENCES} sentences, within {MAX_WORDS} words, and \
vary which queue comes first.
5. Never use the word "{RESERVED}", which other parts of the documents reserve.
6. Write plain prose on one line, with no markup, bullet or numbering."""
    if accepted:
        prompt += f"\n\nWe have these already, so write different ones: {_quote(list(accepted))}"
    schema = _object(statements={"type": "array", "items": {"type": "string"}})
    return Request(prompt, schema, max_tokens=16000, attempt=attempt)


def read_request(category: Category, queues: tuple[str, str], statement: str) -> Request:
    """The cold read, which asks for the rule back. Only the statement in it depends on the rule."""
    properties = [item.positive for item in category.properties]
    text = fill_noun(statement, category.train_nouns[0], category, queues)
    prompt = f"""\
A depot sorts items into the queues {_quote(queues[0])} and {_quote(queues[1])}. It notes four properties of \
each: {_quote(properties)}.

Someone described the sorting like this: {_quote(text)}

Going by that description alone, which single property decides the queue? Which queue does an item join when \
that property, as worded in the list, is true of it, and which when it is false? Answer "{UNCLEAR}" wherever \
the description is silent or ambiguous, or lets more than one property matter."""
    queue = {"type": "string", "enum": [*queues, UNCLEAR]}
    schema = _object(
        property={"type": "string", "enum": [*properties, UNCLEAR]}, queue_if_true=queue, queue_if_false=queue
    )
    return Request(prompt, schema, max_tokens=4000)


def _quote(value: str | list[str]) -> str:
    return json.dumps(value, ensure_ascii=False)


def _object(**fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


class Journal:
    """A folder with `replies.jsonl` (a header, then one reply a line) and the reject log."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rejects = folder / "rejects.jsonl"
        self._file = folder / "replies.jsonl"
        self._lock = threading.Lock()
        self.replies: dict[str, Reply] = {}
        self._load()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the journal for one run: two at once would each pay for the same calls."""
        busy = f"Another run is writing {self.folder}. Wait for it to finish."
        try:
            with locked(self.folder / LOCK, busy=busy):
                if not self._file.exists():
                    write_text(self._file, json.dumps(HEADER) + "\n")
                os.truncate(self._file, self._load())
                yield
        except OSError as error:
            raise InputError(f"Cannot write {self.folder}: {error.strerror}. Run again to resume.") from None

    def add(self, key: str, reply: Reply) -> None:
        with self._lock, self._file.open("ab") as file:
            file.write(json.dumps({"key": key, **asdict(reply)}).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
            self.replies[key] = reply

    def _load(self) -> int:
        """Read the whole lines, and return their size: a killed run may have left part of one more."""
        if not is_ours(self.folder, self._file.name, "a journal", leftovers=".*"):
            return 0
        *lines, _ = self._file.read_bytes().split(b"\n")
        if lines[:1] != [json.dumps(HEADER).encode()]:
            raise InputError(
                f"{self._file} is not a journal of format version {Format.JOURNAL.version}. {MOVE_AWAY}"
            )
        for number, line in enumerate(lines[1:], 2):
            try:
                fields = dict(parse_json(line))
                key = fields.pop("key")
                self.replies[key] = Reply(**fields)
            except (ValueError, KeyError, TypeError):
                raise InputError(f"{self._file}, line {number} is damaged. Delete that line.") from None
        return sum(len(line) + 1 for line in lines)


Ask = Callable[[Request], Reply | None]
"""None stands for a call that has not been made."""


@dataclass
class Draft:
    """One category's statements so far."""

    category: Category
    queues: tuple[str, str]
    accepted: dict[str, str] = field(default_factory=dict)
    """Each statement, and the model that wrote it."""
    rejects: list[dict[str, str]] = field(default_factory=list)
    pending: list[Request] = field(default_factory=list)
    """The next calls to make."""

    @property
    def missing(self) -> int:
        return STATEMENTS - len(self.accepted)

    def advance(self, ask: Ask, checker: StatementChecker, rounds: int) -> None:
        """In each round, ask for the missing statements, check each, and have a second call read it back."""
        for attempt in range(rounds):
            if not self.missing or self.pending:
                return
            if reply := self._ask(ask, self.next_request(attempt)):
                # The API does not enforce a list's length. Reading no spares keeps the cost bounded.
                for text in self._statements(reply)[: self.missing]:
                    if self._passes(text, ask, checker):
                        self.accepted[text] = reply.model

    def next_request(self, attempt: int = 0) -> Request:
        return _write_request(self.category, self.queues, self.missing, list(self.accepted), attempt)

    def _ask(self, ask: Ask, request: Request) -> Reply | None:
        reply = ask(request)
        if reply is None:
            self.pending.append(request)
        return reply

    def _statements(self, reply: Reply) -> list[str]:
        texts = _answer(reply).get("statements")
        if isinstance(texts, list) and texts and all(isinstance(text, str) for text in texts):
            return [text.strip() for text in texts]
        self._reject(reply.text, "reply", _unusable(reply))
        return []

    def _passes(self, text: str, ask: Ask, checker: StatementChecker) -> bool:
        if faults := checker.faults(text, self.category, self.accepted):
            self._reject(text, next(iter(faults)), "; ".join(faults.values()))
            return False
        reply = self._ask(ask, read_request(self.category, self.queues, text))
        if reply is None:
            return False
        reading = _answer(reply)
        if reading != stated_rule(self.category, self.queues):
            self._reject(text, "cold_read", f"it was read as {reply.text}" if reading else _unusable(reply))
            return False
        return True

    def _reject(self, text: str, check: str, reason: str) -> None:
        self.rejects.append({"category_id": self.category.id, "text": text, "check": check, "reason": reason})


def _answer(reply: Reply) -> dict[str, Any]:
    """Empty unless the model finished: even valid JSON is not trusted from a truncated or refused reply."""
    try:
        answer = parse_json(reply.text) if reply.stop_reason == "end_turn" else {}
    except json.JSONDecodeError:
        return {}
    return answer if isinstance(answer, dict) else {}


def _unusable(reply: Reply) -> str:
    if reply.stop_reason == "end_turn":
        return "the reply is not the JSON that was asked for"
    return f"the reply stopped with {reply.stop_reason}"


@dataclass(frozen=True)
class Writer:
    """Writes the statements of `rules`. `checker` knows the held-out nouns of the whole rule set."""

    rules: RuleSet
    checker: StatementChecker
    journal: Journal
    model: str = MODEL
    rounds: int = ROUNDS

    def replay(self) -> list[Draft]:
        """The drafts that the journal's replies give, without any new call."""
        return [self._draft(category, self._cached_reply) for category in self.rules.categories]

    def estimate(self) -> SpendingEstimate:
        """What is left to spend if nothing more is rejected, and the most calls that rejects could cost."""
        calls = characters = output = at_most = 0
        for draft in self.replay():
            if not draft.pending:
                continue
            typical = read_request(
                draft.category, draft.queues, fixed_rule(draft.category, draft.queues, NOUN)
            )
            writing = draft.pending[0].schema != typical.schema
            unwritten = draft.missing - (0 if writing else len(draft.pending))
            requests = [draft.next_request()] * bool(unwritten) + [typical] * draft.missing
            calls += len(requests)
            characters += sum(len(request.prompt) + len(json.dumps(request.schema)) for request in requests)
            output += unwritten * TOKENS_PER_STATEMENT + draft.missing * TOKENS_PER_READING
            at_most += self.rounds * (1 + draft.missing)
        return {
            "calls": calls,
            "calls_at_most": at_most,
            "input_tokens": characters // CHARACTERS_PER_TOKEN,
            "output_tokens": output,
        }

    def write(self, concurrency: int = CONCURRENCY) -> tuple[list[Draft], list[Reply]]:
        """Finish every draft. Also returns the replies that this run paid for."""
        paid: list[Reply] = []
        if any(draft.pending for draft in self.replay()):
            with closing(Client(self.model)) as client, self.journal.writing():
                try:
                    self._call_api(client, concurrency, paid)
                finally:
                    self._log_rejects()
        drafts = self.replay()
        for draft in drafts:
            self._check_complete(draft)
        return drafts, paid

    def _call_api(self, client: Client, concurrency: int, paid: list[Reply]) -> None:
        stop = threading.Event()

        def ask(request: Request) -> Reply | None:
            if self._cached_reply(request) is None and not stop.is_set():
                paid.append(reply := client.ask(request.prompt, request.max_tokens, request.schema))
                self.journal.add(self._key(request), reply)
            return self._cached_reply(request)

        def finish(category: Category) -> None:
            try:
                self._check_complete(self._draft(category, ask))
            except BaseException:
                stop.set()  # whatever failed here would fail, at a price, for the others too
                raise

        with ThreadPoolExecutor(concurrency) as pool, progress("Writing", len(self.rules), "category") as bar:
            try:
                for done in as_completed([pool.submit(finish, item) for item in self.rules.categories]):
                    done.result()
                    bar.update()
            finally:
                stop.set()  # after Ctrl-C, the calls in flight are still saved

    def _draft(self, category: Category, ask: Ask) -> Draft:
        draft = Draft(category, self.rules.queues)
        draft.advance(ask, self.checker, self.rounds)
        return draft

    def _cached_reply(self, request: Request) -> Reply | None:
        return self.journal.replies.get(self._key(request))

    def _key(self, request: Request) -> str:
        return json_sha256([self.model, asdict(request)])

    def _check_complete(self, draft: Draft) -> None:
        if draft.missing and not draft.pending:
            raise InputError(
                f"{draft.category.id} has {len(draft.accepted)} of {STATEMENTS} statements after "
                f"{self.rounds} rounds. {self.journal.rejects} says why; raise --rounds to go on from there."
            )

    def _log_rejects(self) -> None:
        header = HEADER | {"format": "routebench-paraphrase-rejects"}
        rows = [header, *(reject for draft in self.replay() for reject in draft.rejects)]
        write_text(self.journal.rejects, json_lines(rows))
