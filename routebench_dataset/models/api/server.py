"""An OpenAI-compatible server. A few short calls find what it offers, and each choice is made the best way.

In order, those are the likelihood of whole answers, the next token's top log-probabilities, a chat reply that
fits a JSON schema, and a free reply. A continuation is never forced into a choice: a grammar takes the
likeliest first letters, which need not begin the likeliest name.
"""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

from routebench_dataset.errors import InputError
from routebench_dataset.models.api.endpoint import Connection, Endpoint, RejectedError
from routebench_dataset.models.api.likelihoods import EchoScorer, TopTokens, find_scorer, find_top_tokens
from routebench_dataset.models.api.remote import GREETING, RemoteModel
from routebench_dataset.models.base import (
    CHOICE_TOKENS,
    Answer,
    ForcedChoice,
)
from routebench_dataset.models.scored import Likelihood, ScoredModel
from routebench_dataset.progress import say
from routebench_dataset.replies import (
    NUMBER_SCHEMA,
    CutReply,
    choice_instruction,
    choice_schema,
    first_line,
    parse_choice,
    parse_structured_choice,
    without_thinking,
)

PLAIN_ADVICE = (
    "If it is a chat model, add --chat. A base model needs a server that scores whole answers, such as vLLM "
    "or a recent llama.cpp, or else its folder in place of --base-url."
)
CHAT_ADVICE = "If it is a base model, leave out --chat. If it thinks at length, turn that off in the server."
# Some servers enforce a schema without showing it to the model.
IN_JSON = 'Reply in JSON, as {"answer": ...}.'
UNLIKELY = ("xq zj", "zj xq")
"""No model writes these unless it is made to."""


class ServerModel(RemoteModel, ScoredModel):
    def __init__(
        self,
        name: str,
        base_url: str,
        *,
        chat: bool = False,
        calls_at_once: int | None = None,
        keep_going: bool = False,
    ) -> None:
        super().__init__(calls_at_once, keep_going)
        connection = Connection(base_url, self.calls_at_once)
        self.endpoint = Endpoint(connection, name, chat)
        if self.endpoint.fingerprint == "fp_ollama" and not chat:
            say("Ollama puts every prompt in the chat template, so this goes on as with --chat.")
            self.endpoint = Endpoint(connection, name, chat := True)
        _check_adapter(connection, name)
        self.scorer = None if chat else find_scorer(self.endpoint)
        self.advice = CHAT_ADVICE if chat else PLAIN_ADVICE
        self.description = {
            "name": name,
            "backend": "server",
            "url": connection.url,
            "chat": chat,
            "scores": self.scorer is not None,
        }
        if not self.endpoint.greedy:
            self.description["sampled"] = True
        if self.endpoint.snapshot:
            self.description["snapshot"] = self.endpoint.snapshot

    def generate(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        return self.concurrently(lambda prompt: self._write(prompt, max_tokens, instruction), prompts)

    def generate_numbers(self, prompts: Sequence[str], max_tokens: int, instruction: str) -> list[str]:
        if not self.takes_schema:
            return self.generate(prompts, max_tokens, instruction)
        return self.concurrently(lambda prompt: self._write_json(prompt, instruction, NUMBER_SCHEMA), prompts)

    def score(self, pairs: Sequence[tuple[str, str]]) -> list[Likelihood]:
        if (scorer := self.scorer) is None:
            raise InputError("This server does not give the log-probability of a whole answer.")
        # A prompt's answers go one after another, so that what the first has cached serves the rest.
        groups = [list(group) for _, group in groupby(pairs, lambda pair: pair[0])]
        scored = self.concurrently(lambda group: [scorer.score(*pair) for pair in group], groups)
        return [likelihood for group in scored for likelihood in group]

    def choose(self, questions: Sequence[ForcedChoice]) -> list[Answer]:
        if self.scorer:
            return super().choose(questions)
        top_tokens, takes_schema = self.top_tokens, self.takes_schema  # found once, before the calls start

        def choose_one(question: ForcedChoice) -> Answer:
            if top_tokens and (answer := top_tokens.choose(question)):
                return answer
            return self._choose_in_json(question) if takes_schema else self._parse_reply(question)

        return self.concurrently(choose_one, questions)

    @cached_property
    def top_tokens(self) -> TopTokens | None:
        return find_top_tokens(self.endpoint)

    @cached_property
    def takes_schema(self) -> bool:
        """Many servers accept a schema and ignore it, so only a reply tells."""
        if not self.endpoint.chat:
            return False
        try:
            reply = self._write_json(GREETING, "", choice_schema(UNLIKELY))
        except RejectedError:
            return False
        return parse_structured_choice(reply, UNLIKELY) is not None

    def _choose_in_json(self, question: ForcedChoice) -> Answer:
        choices = question.choices
        reply = self._write_json(question.text, choice_instruction(choices), choice_schema(choices))
        return Answer(parse_structured_choice(reply, choices), "constrained reply", reply=reply)

    def _parse_reply(self, question: ForcedChoice) -> Answer:
        reply = self._write(question.text, CHOICE_TOKENS, choice_instruction(question.choices))
        # A continuation answers in the sentence that it completes. The next may be about another item.
        answering = reply if self.endpoint.chat else re.split(r"(?<=\.) ", reply)[0]
        return Answer(parse_choice(answering, question.choices), "parsed reply", reply=reply)

    def _write_json(self, prompt: str, instruction: str, schema: dict[str, Any]) -> str:
        wanted = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": schema}}
        return self._write(prompt, CHOICE_TOKENS, f"{instruction}\n\n{IN_JSON}", response_format=wanted)

    def _write(self, prompt: str, max_tokens: int, instruction: str, **fields: Any) -> str:
        if not self.endpoint.chat:
            return first_line(self.endpoint.complete(prompt, max_tokens).text)
        reply = self.endpoint.complete(f"{instruction}\n\n{prompt}", max_tokens, **fields)
        text = without_thinking(reply.text)
        return CutReply(text) if reply.cut_off else text


def _check_adapter(connection: Connection, name: str) -> None:
    """If vLLM matches none of an adapter's weights to a layer, it serves the base model under that name."""
    base = connection.models().get(name)
    if base in (None, name):
        return
    try:
        adapted, plain = (EchoScorer(Endpoint(connection, str(n), chat=False)) for n in (name, base))
    except InputError:  # a chat-only API, or one that does not serve the base
        return
    if adapted.works() and plain.works() and adapted.echo(GREETING) == plain.echo(GREETING):
        raise InputError(
            f"{name} gives exactly the log-probabilities of its base, {base}, so the server has not applied "
            "the adapter. vLLM does this with Qwen3.5. Merge the adapter into its base, and serve that."
        )
