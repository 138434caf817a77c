"""From text to token ids, so that an answer is scored on the tokens that the model would write."""

from collections.abc import Sequence
from typing import Any

from routebench_dataset.models.hf.chat import ChatTemplate

Ids = tuple[int, ...]
ENDING = 48
"""The characters of a prompt that can change its answer's tokens. Most prompts share them."""


class Prompter:
    def __init__(self, tokenizer: Any, *, chat: bool = False, encoder_decoder: bool = False) -> None:
        self.tokenizer, self.chat, self.encoder_decoder = tokenizer, chat, encoder_decoder
        self._template = ChatTemplate(tokenizer) if chat else None

    def prompts(self, prompts: Sequence[str]) -> list[Ids]:
        return self._encode([self._render(prompt)[0] for prompt in prompts])

    def pairs(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[Ids, Ids]]:
        """The ids of each prompt, and those that its answer adds."""
        texts = {prompt: self._render(prompt) for prompt in dict.fromkeys(prompt for prompt, _ in pairs)}
        heads = dict(zip(texts, self._encode([text for text, _ in texts.values()]), strict=True))
        if self.encoder_decoder:
            return [(heads[prompt], self._bare(answer)) for prompt, answer in pairs]
        cases = [(texts[prompt][0][-ENDING:], texts[prompt][1] + answer) for prompt, answer in pairs]
        added = self._added(list(dict.fromkeys(cases)))
        return [
            (heads[prompt], added[case]) if case in added else self._merged(*texts[prompt], answer)
            for (prompt, answer), case in zip(pairs, cases, strict=True)
        ]

    def opening(self) -> Ids:
        """The special tokens, if any, that begin every plain text."""
        return self._encode(["a"])[0][: -len(self._bare("a"))]

    def decode(self, reply: Sequence[int]) -> str:
        """Special tokens are dropped, but not a chat model's thinking tags: a thought is no answer."""
        if not self.chat:
            return str(self.tokenizer.decode(reply, skip_special_tokens=True))
        added = self.tokenizer.added_tokens_decoder.items()
        dropped = {index for index, token in added if token.special and "think" not in token.content.lower()}
        return str(self.tokenizer.decode([token for token in reply if token not in dropped]))

    def _render(self, prompt: str) -> tuple[str, str]:
        """What the model reads, and the gap before an answer, which is part of the answer's first token."""
        if self._template is None:
            return prompt, "" if prompt[-1:].isspace() else " "
        if self.encoder_decoder:
            return self._template.asking(prompt), ""
        lead = self._template.before_reply(prompt)
        text = lead.rstrip(" ")
        return text, lead[len(text) :]

    def _added(self, cases: list[tuple[str, str]]) -> dict[tuple[str, str], Ids]:
        """The ids that each answer adds to the ending of a prompt, if it leaves the ending's own alone."""
        endings = list(dict.fromkeys(ending for ending, _ in cases))
        heads = dict(zip(endings, self._encode(endings), strict=True))
        # Answers are tokenized in place: alone, a SentencePiece tokenizer would add a word-start token.
        wholes = self._encode([ending + answer for ending, answer in cases])
        return {
            (ending, answer): whole[len(heads[ending]) :]
            for (ending, answer), whole in zip(cases, wholes, strict=True)
            if whole[: len(heads[ending])] == heads[ending]
        }

    def _merged(self, text: str, gap: str, answer: str) -> tuple[Ids, Ids]:
        """A chat model was trained on whole turns, where a blank line may be two tokens before a word."""
        if not (self.chat and self.tokenizer.is_fast):
            return self._encode([text])[0], self._bare(gap + answer)
        whole = self.tokenizer(text + gap + answer, add_special_tokens=False, verbose=False)
        start = whole.char_to_token(len(text + gap))
        return tuple(whole["input_ids"][:start]), tuple(whole["input_ids"][start:])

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
