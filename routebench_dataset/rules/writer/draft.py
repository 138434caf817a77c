"""One category's statements: ask for those missing, check each, read each cold, and go round again.

A draft is a pure function of the replies, so replaying the journal resumes it exactly.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from routebench_dataset.anthropic_api import Reply
from routebench_dataset.files import parse_json
from routebench_dataset.rules.bank import STATEMENTS, stated_rule
from routebench_dataset.rules.category import Category
from routebench_dataset.rules.statements import StatementChecker
from routebench_dataset.rules.writer.prompts import Request, read_request, write_request

Ask = Callable[[Request], Reply | None]
"""None stands for a call that has not been made."""


@dataclass
class Draft:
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
        for attempt in range(rounds):
            if not self.missing or self.pending:
                return
            if reply := self._ask(ask, self.next_request(attempt)):
                # The API does not enforce a list's length. Reading no spares keeps the cost bounded.
                for text in self._statements(reply)[: self.missing]:
                    if self._passes(text, ask, checker):
                        self.accepted[text] = reply.model

    def next_request(self, attempt: int = 0) -> Request:
        return write_request(self.category, self.queues, self.missing, list(self.accepted), attempt)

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
