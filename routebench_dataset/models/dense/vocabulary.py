"""The vocabulary of `tokens` models.

33 rows of 25 numbers must fit in 1,024 tokens, so a number is one token that also names its column, such as
`x3=-1.20`, and the punctuation between a row's numbers is dropped. The exception is y: `y=` is a token and
its value another, so that a prompt and its completion tokenize the same apart as together.

Ids run through the values of y, then those of x1, x2, …, then the words.
"""

import re
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from routebench_dataset.episodes.arrays import Integers
from routebench_dataset.episodes.templates import PROSE, TEMPLATES

LIMIT = 6
"""Numbers lie strictly within ±LIMIT. One beyond is read as the nearest that does."""
ZERO = 100 * LIMIT - 1
"""The place of 0.00 among a column's values, which go in hundredths."""
VALUES = np.arange(-ZERO, ZERO + 1) / 100
PAD, UNKNOWN, ANSWER = "<pad>", "<unk>", "y="

_WORD = r"[A-Za-z]+|\n|\S"
_TEXTS = [
    text
    for layout, wrapper in TEMPLATES.values()
    for text in (layout.open, layout.between, layout.answer, layout.close, *vars(wrapper).values())
]
WORDS = (PAD, UNKNOWN, ANSWER, *sorted(set(re.findall(_WORD, " ".join(_TEXTS)))))


def number_tokens(dimensions: int) -> int:
    return (dimensions + 1) * len(VALUES)


def vocabulary_size(dimensions: int) -> int:
    return number_tokens(dimensions) + len(WORDS)


def hundredths(numbers: ArrayLike) -> Integers:
    """A number's id less that of its column's zero. Like the tokenizer, this cuts after two decimals."""
    cut: Integers = np.trunc(np.round(np.asarray(numbers) * 100, 6)).clip(-ZERO, ZERO).astype(np.int64)
    return cut


def make_tokenizer(dimensions: int, context: int) -> Any:
    """A stock pipeline, which `AutoTokenizer` loads with no code of ours."""
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    labels = ["", *(f"x{column + 1}=" for column in range(dimensions))]
    tokens = [*(f"{label}{value:.2f}" for label in labels for value in VALUES), *WORDS]
    tokenizer = Tokenizer(models.WordLevel({token: id_ for id_, token in enumerate(tokens)}, UNKNOWN))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex(pattern), text) for pattern, text in _rewrites()]
    )
    token = Regex(rf"(?:x\d+=)?-?\d\.\d\d|{ANSWER}|{_WORD}")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(token, "removed", invert=True)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=PAD,
        unk_token=UNKNOWN,
        model_max_length=context,
        model_input_names=["input_ids", "attention_mask"],
        padding_side="left",
    )


def _rewrites() -> list[tuple[str, str]]:
    """In order, what turns any template's spelling of a number into its token."""

    def either(texts: set[str]) -> str:
        return "|".join(map(re.escape, sorted(texts - {""})))

    numeric = [layout for name, (layout, _) in TEMPLATES.items() if name not in PROSE]
    separators = {text.strip() for layout in numeric for text in (layout.between, layout.answer)}
    assignments = {layout.assign.rstrip() for layout, _ in TEMPLATES.values()}
    return [
        (rf"(?:{either(separators)})(?=\s*(?:x\d+|y)[=:])", " "),
        (rf"(?<=\d|\by)(?:{either(assignments)}) ?", "="),
        (r"\+(?=\d+\.)", ""),
        # Scientific notation. A rewrite cannot move text, so each leading digit has a rule.
        *((rf"{digit}\.(?=\d+e-01)", f"0.{digit}") for digit in range(1, 10)),
        *((rf"{digit}\.(?=\d+e-02)", f"0.0{digit}") for digit in range(1, 10)),
        (r"\d\.\d+e-(?!0[012])\d+", "0.00"),
        (rf"\d\.\d+e\+(?!00)\d+|(?:\d{{2,}}|[{LIMIT}-9])\.\d+", f"{VALUES[-1]:.2f}"),
        (r"(?<=\.\d\d)(?:\d*e[-+]\d+|\d+)", ""),
        (r"-0\.00", "0.00"),
    ]
