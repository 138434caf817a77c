import copy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

from routebench_dataset.errors import InputError
from routebench_dataset.models.hf.prompting import Prompter
from tests.tiny import byte_tokenizer

TRL_TEMPLATES = sorted((Path(find_spec("trl").origin).parent / "chat_templates").glob("*.jinja"))
# Their generation prompt opens a thought that a finished turn does not show. This is what follows it.
THINKERS = {
    "deepseek_r1_distill": "\n</think>\n\n",
    "deepseek_r1_distill_training": "\n</think>\n\n",
    "deepseekv3": "\n</think>\n\n",
    "deepseekv3_training": "\n</think>\n\n",
    "lfm2_2_5_v3": "</think>",
    **{f"olmo3_think{v}{use}": "\n</think>\n\n" for v in ("", "_v2", "_v3") for use in ("", "_training")},
    **{f"gemma4_v{version}": "" for version in (6, 7, 8, 9, 10)},
}


@cache
def chat_tokenizer():
    """As GPT-2's, it has one token for two line breaks, and splits them before a word."""
    tokenizer = byte_tokenizer().train_new_from_iterator(
        ["Which queue? Cedar\n\n"] * 9, 270, show_progress=False
    )
    tokenizer.bos_token = tokenizer.eos_token
    return tokenizer


def with_template(template):
    tokenizer = copy.deepcopy(chat_tokenizer())
    tokenizer.chat_template = template
    return tokenizer


def conversation(tokenizer, name, *turns):
    parts = name.startswith(("idefics", "llava", "smolvlm"))
    messages = [
        {"role": role, "content": [{"type": "text", "text": turn}] if parts else turn}
        for role, turn in zip(("user", "assistant"), turns, strict=False)
    ]
    return tokenizer.apply_chat_template(
        messages, tokenize=False, enable_thinking=False, add_generation_prompt=len(turns) == 1
    )


@pytest.mark.parametrize("file", TRL_TEMPLATES, ids=lambda file: file.stem)
def test_an_answer_is_scored_where_and_as_the_template_writes_it(file):
    tokenizer = with_template(file.read_text(encoding="utf-8"))
    written = conversation(tokenizer, file.stem, "Which queue?", "Cedar").rpartition("Cedar")[0]
    if file.stem in THINKERS:
        written = conversation(tokenizer, file.stem, "Which queue?") + THINKERS[file.stem]
    assert "Which queue?" in written

    prompter = Prompter(tokenizer, chat=True)
    ((prompt, answer),) = prompter.pairs([("Which queue?", "Cedar")])
    assert list(prompt + answer) == tokenizer(written + "Cedar", add_special_tokens=False).input_ids
    assert tokenizer.decode(answer).strip(" ") == "Cedar"
    assert tokenizer.decode(prompter.prompts(["Which queue?"])[0]) == written.rstrip(" ")


def test_two_line_breaks_are_tokenized_as_they_are_before_a_word():
    tokenizer = with_template("{% for m in messages %}{{ m.content }}\n\n{% endfor %}")
    prompter = Prompter(tokenizer, chat=True)
    assert tokenizer.decode(prompter.prompts(["Which"])[0][-1]) == "\n\n"  # the trap
    ((prompt, _),) = prompter.pairs([("Which", "Cedar")])
    assert tokenizer.decode(prompt[-1]) == "\n"


def test_a_template_that_writes_no_reply_gives_its_generation_prompt():
    tokenizer = with_template("Q: {{ messages[0].content }} A:")
    ((prompt, answer),) = Prompter(tokenizer, chat=True).pairs([("Which?", "Cedar")])
    assert tokenizer.decode(prompt + answer) == "Q: Which? A:Cedar"


@pytest.mark.parametrize(
    ("template", "cause"),
    [("Hello", "drops the user's text"), ("{{ raise_exception('No system') }}", "No system")],
)
def test_a_template_that_cannot_ask_is_refused(template, cause):
    with pytest.raises(InputError, match=cause):
        Prompter(with_template(template), chat=True)


def test_a_reply_keeps_its_thinking_tags_and_no_other_special_token():
    tokenizer = with_template("{{ messages[0].content }}")
    tokenizer.add_tokens(["<think>", "<|channel|>"], special_tokens=True)
    assert Prompter(tokenizer, chat=True).decode(tokenizer("<|channel|><think>0.5").input_ids) == "<think>0.5"
