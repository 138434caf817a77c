"""From text to token ids, so that an answer is scored on the tokens that the model would write."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from routebench_dataset.errors import InputError

Ids = tuple[int, ...]
THINK, END_THINK = "<think>", "</think>"
ENDING = 48
"""The characters of a prompt that can change its answer's tokens. Most prompts share them."""


class Prompter:
    def __init__(self, tokenizer: Any, *, chat: bool = False, encoder_decoder: bool = False) -> None:
        if chat and not getattr(tokenizer, "chat_template", None):
            raise InputError("This tokenizer has no chat template. Leave out --chat.")
        self.tokenizer, self.chat, self.encoder_decoder = tokenizer, chat, encoder_decoder

    def prompts(self, prompts: Sequence[str]) -> list[Ids]:
        return self._encode([self._render(prompt) for prompt in prompts])

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[Ids, Ids]]:
        """The ids of each prompt, and those that its answer adds."""
        texts = {prompt: self._render(prompt) for prompt in dict.fromkeys(prompt for prompt, _ in pairs)}
        heads = dict(zip(texts, self._encode(list(texts.values())), strict=True))
        if self.encoder_decoder:
            return [(heads[prompt], self._bare(answer)) for prompt, answer in pairs]
        cases = [(texts[prompt][-ENDING:], answer) for prompt, answer in pairs]
        added = self._added(list(dict.fromkeys(cases)))
        return [(heads[prompt], added[case]) for (prompt, _), case in zip(pairs, cases, strict=True)]

    def _added(self, cases: list[tuple[str, str]]) -> dict[tuple[str, str], Ids]:
        """The ids that each answer adds to the ending of a prompt."""
        endings = list(dict.fromkeys(ending for ending, _ in cases))
        heads = dict(zip(endings, self._encode(endings), strict=True))
        # Answers are tokenized in place: alone, a SentencePiece tokenizer would add a word-start token.
        wholes = self._encode([ending + self._gap(ending) + answer for ending, answer in cases])
        added = {}
        for (ending, answer), whole in zip(cases, wholes, strict=True):
            head = heads[ending]
            merged = whole[: len(head)] != head
            added[ending, answer] = self._bare(self._gap(ending) + answer) if merged else whole[len(head) :]
        return added

    def _render(self, prompt: str) -> str:
        if not self.chat:
            return prompt
        text = self._template([prompt], add_generation_prompt=True)
        # After an open thinking tag the next tokens are thoughts, and the choices' likelihoods mean nothing.
        return f"{text}\n{END_THINK}\n\n" if text.rstrip().endswith(THINK) else text

    def _gap(self, text: str) -> str:
        if text[-1:].isspace():
            return ""
        return self._chat_gap if self.chat else " "

    @cached_property
    def _chat_gap(self) -> str:
        """The white space, if any, that the chat template itself puts before a reply."""
        before_reply = self._template(["question", "REPLY"]).rpartition("REPLY")[0]
        return before_reply[len(before_reply.rstrip()) :]

    def _template(self, turns: list[str], **options: bool) -> str:
        messages = [
            {"role": r, "content": turn} for r, turn in zip(("user", "assistant"), turns, strict=False)
        ]
        return str(
            self.tokenizer.apply_chat_template(messages, tokenize=False, enable_thinking=False, **options)
        )

    def _encode(self, texts: list[str]) -> list[Ids]:
        if not texts:
            return []
        # A chat template writes its own special tokens. In plain text, a user's "</s>" stays text.
        plain = not self.chat
        encoded = self.tokenizer(texts, add_special_tokens=plain, split_special_tokens=plain, verbose=False)
        rows = [tuple(ids) for ids in encoded["input_ids"]]
        if plain and not self.encoder_decoder:  # some tokenizers end every text, and a prompt goes on
            rows = [ids[:-1] if ids[-1:] == (self.tokenizer.eos_token_id,) else ids for ids in rows]
        return rows

    def _bare(self, text: str) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])
