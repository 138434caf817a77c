"""Where, in a chat template, the assistant's reply begins."""

from typing import Any

from jinja2 import TemplateError

from routebench_dataset.errors import InputError

THINK, END_THINK = "<think>", "</think>"
# Stand-ins that show where a template writes each part. No prompt holds these private-use characters.
QUESTION, REPLY, THOUGHT = "\ue000", "\ue001", "\ue002"


class ChatTemplate:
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
