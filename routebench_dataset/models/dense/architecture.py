"""The vocabulary, the shape of a model and the named sizes. Imports no torch.

In a `tokens` model, 33 rows of 25 numbers must fit in 1,024 tokens. So a number is one token that also names
its column, such as `x3=-1.20`, and the punctuation between a row's numbers is dropped. The exception is y:
`y=` is a token and its value another, so that a prompt and its completion tokenize the same apart as
together. Ids run through the values of y, then those of x1, x2, …, then the words.
"""

import re
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, model_validator

from routebench_dataset.episodes.prompts import PROSE, TEMPLATES
from routebench_dataset.statistics import Integers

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

Encoding = Literal["tokens", "rows"]
FEATURES = 16
"""The output logits are a linear map of this many smooth functions of a number's value."""
HEAD_SIZE, TARGETS = 8, 2
"""In a least-squares model: the width of a softmax head, and what a least-squares head regresses at once."""

# A name counts the parameters of the saved model. `rows` has no vocabulary, and spends them on depth.
SIZES: dict[str, dict[str, Any]] = {
    "nano": {"width": 24, "heads": 2, "feed_forward": 48, "layers": {"tokens": 3, "rows": 3}},
    "micro": {"width": 32, "heads": 2, "feed_forward": 64, "layers": {"tokens": 5, "rows": 5}},
    "mini": {"width": 48, "heads": 3, "feed_forward": 96, "layers": {"tokens": 8, "rows": 8}},
    "tiny": {"width": 64, "heads": 4, "feed_forward": 128, "layers": {"tokens": 4, "rows": 8}},
    "small": {"width": 32, "heads": 2, "feed_forward": 64, "layers": {"rows": 5}, "least_squares": True},
    "44m": {"width": 384, "heads": 6, "feed_forward": 1152, "layers": {"tokens": 11, "rows": 23}},
    "89m": {"width": 512, "heads": 8, "feed_forward": 1664, "layers": {"tokens": 16, "rows": 25}},
    "167m": {"width": 704, "heads": 11, "feed_forward": 2464, "layers": {"tokens": 17, "rows": 23}},
    "306m": {"width": 896, "heads": 14, "feed_forward": 3360, "layers": {"tokens": 21, "rows": 25}},
    "612m": {"width": 1152, "heads": 18, "feed_forward": 4608, "layers": {"tokens": 26, "rows": 29}},
}


class Shape(BaseModel):
    """The part of an architecture that does not follow from the data.

    Args:
        encoding: tokens, a text model as in the RouteBench paper, or rows, with one position a point.
        layers: Transformer blocks.
        width: The size of the residual stream.
        heads: Attention heads in each block.
        feed_forward: The neurons in each block, or in each of its experts.
        init_std: The standard deviation of the initial weights.
        look_back: The first layer of a `tokens` model starts out attending to the last few tokens.
        row_window: The first layer of a `tokens` model sees one row's length back, and no layer sees
            positions.
        context: The longest prompt, in positions.
        attention: causal or bidirectional, within the support. A query sees all of it, and no other query.
        experts: Each feed-forward block becomes this many, with a router. 0 is a dense model.
        top_k: The experts that work on a position.
        least_squares: Each block also solves a weighted regression, so the model is no plain decoder.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    encoding: Encoding
    layers: int = Field(ge=1, le=256)
    width: int = Field(ge=2)
    heads: int = Field(ge=1)
    feed_forward: int = Field(ge=1)
    init_std: float = Field(0.02, gt=0)
    look_back: bool = False
    row_window: bool = False
    context: int = Field(1024, ge=2)
    attention: Literal["causal", "bidirectional"] = "causal"
    experts: int = Field(0, ge=0)
    top_k: int = Field(1, ge=1)
    least_squares: bool = False

    @model_validator(mode="after")
    def _buildable(self) -> Self:
        if self.width % (2 * self.heads):
            raise ValueError(f"width must be a multiple of twice the heads, here of {2 * self.heads}")
        if self.encoding == "tokens" and self.attention != "causal":
            raise ValueError("a tokens model is a causal language model, so its attention must be causal")
        if self.encoding == "rows" and (self.look_back or self.row_window):
            raise ValueError("look_back and row_window need the tokens encoding")
        if self.row_window and (self.look_back or self.experts):
            raise ValueError("row_window goes with neither look_back nor experts: set one of them off")
        if self.least_squares and (self.attention != "bidirectional" or self.experts):
            raise ValueError("least_squares needs the rows encoding, bidirectional attention and no experts")
        if (self.experts or self.top_k > 1) and self.top_k >= self.experts:
            raise ValueError(f"top_k = {self.top_k} needs at least {self.top_k + 1} experts")
        return self


class Architecture(Shape):
    dimensions: int = Field(ge=1)
    support_limit: int | None = Field(None, ge=1)
    """The model reads only this many support points: the `truncated_support` ablation."""

    @property
    def window(self) -> int | None:
        """How many tokens the first layer sees: a row's x, `y=` and y's value."""
        return self.dimensions + 2 if self.row_window else None

    def shots_read(self, shots: int) -> int:
        return min(shots, self.support_limit or shots)

    def parameters(self) -> int:
        """The number of parameters in the saved model."""
        width, feed_forward = self.width, 3 * self.width * self.feed_forward
        if self.least_squares:
            heads = self.heads * (width * (2 * TARGETS + 2 + 4 * HEAD_SIZE) + 2 * HEAD_SIZE + 2)
            return self.layers * (heads + feed_forward + 2 * self.feed_forward) + 6 * width + 2
        layer = 4 * width**2 + 2 * width + feed_forward
        if self.experts:  # with the router, and Qwen3's norms on queries and keys
            layer += (self.experts - 1) * feed_forward + self.experts * width + 2 * width // self.heads
        if self.encoding == "tokens":  # the embedding and the head
            outer = 2 * vocabulary_size(self.dimensions)
        else:
            outer = self.dimensions + 3 + FEATURES
        return self.layers * layer + (1 + outer) * width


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
