"""From text to token ids, so that an answer is scored on the tokens that the model would write."""

from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

from routebench_dataset.errors import InputError

THINK, END_THINK = "<think>", "</think>"
# Stand-ins that show where a template writes each part. No prompt holds these private-use characters.
QUESTION, REPLY, THOUGHT = "\ue000", "\ue001", "\ue002"
ENDING = 48
"""The characters of a prompt that can change its answer's tokens. Most prompts share them."""

Ids = tuple[int, ...]


class Prompter:
    """Tokenizes prompts and answers, as plain text or in the chat template."""

    def __init__(self, tokenizer: Any, *, chat: bool = False, encoder_decoder: bool = False) -> None:
        self.tokenizer, self.chat, self.encoder_decoder = tokenizer, chat, encoder_decoder
        self._template = _ChatTemplate(tokenizer) if chat else None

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
        """The ids that each answer adds to the ending of a prompt, if it leaves the ending's ids alone."""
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
        # A chat template writes the special tokens itself. In plain text, a user's "</s>" stays text.
        plain = not self.chat
        encoded = self.tokenizer(texts, add_special_tokens=plain, split_special_tokens=plain, verbose=False)
        rows = [tuple(ids) for ids in encoded["input_ids"]]
        if plain and not self.encoder_decoder:  # some tokenizers end every text, and a prompt goes on
            rows = [ids[:-1] if ids[-1:] == (self.tokenizer.eos_token_id,) else ids for ids in rows]
        return rows

    def _bare(self, text: str) -> Ids:
        return tuple(self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"])


class _ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        if not getattr(tokenizer, "chat_template", None):
            raise InputError("This tokenizer has no chat template. Leave out --chat.")
        self.tokenizer = tokenizer
        # Some templates for pictures and text take only a list of parts, and drop a string in silence.
        self.takes_parts = False
        if QUESTION not in self._attempt([QUESTION], add_generation_prompt=True):
            self.takes_parts = True
            if QUESTION not in self.asking(QUESTION):
                raise InputError("This tokenizer's chat template drops the user's text. Leave out --chat.")

    def asking(self, prompt: str) -> str:
        """The prompt as a user's turn, with the template's generation prompt."""
        try:
            return self._render([prompt], add_generation_prompt=True)
        except (TemplateError, TypeError, ValueError) as error:
            raise InputError(f"This tokenizer's chat template fails: {error}. Leave out --chat.") from None

    def before_reply(self, prompt: str) -> str:
        """All that comes before the first character of a reply that is given without thinking."""
        asking = self.asking(prompt)
        # A generation prompt can stop short of the reply: before a channel's name, or an empty thought.
        written = self._attempt([prompt, REPLY]).rpartition(REPLY)[0]
        if not asking.startswith(written):
            return written
        # Or it can go further, into a thought that past turns omit. The model never replies without that.
        if not asking.rstrip().endswith(THINK):
            return asking
        thoughtful = self._attempt([prompt, REPLY], thought=THOUGHT).rpartition(REPLY)[0]
        if THOUGHT in thoughtful and thoughtful.startswith(asking):
            return thoughtful.replace(THOUGHT, "")
        return f"{asking}\n{END_THINK}\n\n"

    def _attempt(self, turns: list[str], **options: Any) -> str:
        try:
            return self._render(turns, **options)
        except (TemplateError, TypeError, ValueError):
            return ""

    def _render(self, turns: list[str], thought: str = "", add_generation_prompt: bool = False) -> str:
        messages = [
            {"role": role, "content": [{"type": "text", "text": turn}] if self.takes_parts else turn}
            for role, turn in zip(("user", "assistant"), turns, strict=False)
        ]
        if thought:
            messages[-1]["reasoning_content"] = thought
        text: str = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=add_generation_prompt, enable_thinking=False
        )
        return text
