"""A whole bank: what is left to pay for, and paying for it a few calls at a time."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import asdict, dataclass

from routebench_dataset.anthropic_api import Client, Reply
from routebench_dataset.errors import InputError
from routebench_dataset.files import json_lines, json_sha256, write_text
from routebench_dataset.progress import progress
from routebench_dataset.results.build import (
    SpendingEstimate,
)
from routebench_dataset.rules.bank import STATEMENTS
from routebench_dataset.rules.category import Category, RuleSet
from routebench_dataset.rules.statements import StatementChecker
from routebench_dataset.rules.wording import NOUN, fixed_rule
from routebench_dataset.rules.writer.draft import Ask, Draft
from routebench_dataset.rules.writer.journal import HEADER, Journal
from routebench_dataset.rules.writer.prompts import Request, read_request

MODEL = "claude-sonnet-5-6"
CONCURRENCY = 4
ROUNDS = 5

# For estimates only.
CHARACTERS_A_TOKEN = 4
TOKENS_A_STATEMENT = 45
TOKENS_A_READING = 30


@dataclass(frozen=True)
class Writer:
    rules: RuleSet
    checker: StatementChecker
    journal: Journal
    model: str = MODEL
    rounds: int = ROUNDS

    def replay(self) -> list[Draft]:
        """How far the journal alone gets."""
        return [self._draft(category, self._recall) for category in self.rules.categories]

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
            output += unwritten * TOKENS_A_STATEMENT + draft.missing * TOKENS_A_READING
            at_most += self.rounds * (1 + draft.missing)
        return {
            "calls": calls,
            "calls_at_most": at_most,
            "input_tokens": characters // CHARACTERS_A_TOKEN,
            "output_tokens": output,
        }

    def write(self, concurrency: int = CONCURRENCY) -> tuple[list[Draft], list[Reply]]:
        """Finish every draft. Also returns the replies that this run paid for."""
        paid: list[Reply] = []
        if any(draft.pending for draft in self.replay()):
            with closing(Client(self.model)) as client, self.journal.writing():
                try:
                    self._pay(client, concurrency, paid)
                finally:
                    self._log_rejects()
        drafts = self.replay()
        for draft in drafts:
            self._require_whole(draft)
        return drafts, paid

    def _pay(self, client: Client, concurrency: int, paid: list[Reply]) -> None:
        stop = threading.Event()

        def ask(request: Request) -> Reply | None:
            if self._recall(request) is None and not stop.is_set():
                paid.append(reply := client.ask(request.prompt, request.max_tokens, request.schema))
                self.journal.add(self._key(request), reply)
            return self._recall(request)

        def finish(category: Category) -> None:
            try:
                self._require_whole(self._draft(category, ask))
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

    def _recall(self, request: Request) -> Reply | None:
        return self.journal.replies.get(self._key(request))

    def _key(self, request: Request) -> str:
        return json_sha256([self.model, asdict(request)])

    def _require_whole(self, draft: Draft) -> None:
        if draft.missing and not draft.pending:
            raise InputError(
                f"{draft.category.id} has {len(draft.accepted)} of {STATEMENTS} statements after "
                f"{self.rounds} rounds. {self.journal.rejects} says why; raise --rounds to go on from there."
            )

    def _log_rejects(self) -> None:
        header = HEADER | {"format": "routebench-paraphrase-rejects"}
        rows = [header, *(reject for draft in self.replay() for reject in draft.rejects)]
        write_text(self.journal.rejects, json_lines(rows))
