import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.episodes import TEMPLATES, parse_answer, render
from routebench_dataset.replies import CutReply

READ = {
    "-1.20\nx1=0.5": -1.2,
    " 0.5.": 0.5,
    "0.31] [x1=2": 0.31,
    "+.5": 0.5,
    "−2": -2,
    "1.2e-01}": 0.12,
    "0.5 x10=1.00": 0.5,
    "**y = 3.5**": 3.5,
    "The answer is -0.42": -0.42,
    "My best estimate is about **–0.42**.": -0.42,
    "```text\n0.42\n```": 0.42,
    '{"answer": 0.42}': 0.42,
    "<answer>0.42</answer>": 0.42,
    "<think>Perhaps 0.9?</think>\n\n0.42": 0.42,
    "0.9 is too much.</think>0.42": 0.42,
    "<|channel|>analysis<|message|>0.9<|end|><|channel|>final<|message|>0.42<|return|>": 0.42,
    "1. Fit a line.\n2. Its slope is 0.5.\n3. **Answer:** 0.42": 0.42,
    "So y = 0.5 * 0.3 + 0.1 = 0.25": 0.25,
    "The slope is 0.5, so $y \\approx 0.25$.": 0.25,
    "The slope is 0.5. The final answer is:\n\\[\n\\boxed{-0.25}\n\\]": -0.25,
    "0.42\n\nThis is based on a linear fit.": 0.42,
    "0.42\n\nNote: this is not exact.": 0.42,
    "0.42 is my best estimate.": 0.42,
    "Fit a line.\nAnswer: 0.42": 0.42,
    CutReply("0.42\n\nExplanation: the rows"): 0.42,
    CutReply("0.42] [x1=0."): 0.42,
    CutReply("0.42 x1=0.3 x"): 0.42,
}
UNREAD = [
    *(f"{start}0.5{gap}- half of the slope" for start in ("", "y = ", "Answer: ") for gap in ("\n", "\n\n")),
    "y = 0.5\n* the slope",
    "0.5. This is the slope.",
    CutReply("0.42\n\nThe answer is 0.4"),
    "Fit the model.\ny = 0.12\nThis is the intercept.",
    "y = 0.12\nThis is the intercept.",
    "The nearest row is x1=0.2, x2=0.4.\ny = 0.31.\nThe query is further right, so it will be higher.",
    "First compute the mean of y.\n\n0.12",
    "0.5 (slope)",
    "0.5 is my estimate of the slope.",
    *map(CutReply, ["0.4", "0.4.", "0.5\n+ 0.3", "1.\n\nFit a", "0.42\n\nWait, that"]),
    *("", "nan", "1e999", "0,53", "1.2.3", "1/2", "1.5e", "12x", "1.e-3", "2**3", "50%", "- 0.5"),
    *("1.2 x 10^-3", "1.2×10⁻³", "1.2 * 10**-3", r"$1.2 \times 10^{-3}$", r"\frac{1}{2}"),
    "\nx1=0.50 x2=1.00",
    "x1=0.50 x2=1.00 y=0.30",
    "I have 3 guesses",
    "3 rows look like outliers",
    "1. First, fit a line",
    "1) Fit a line",
    "1.1. Fit a line",
    "1.",
    "0.5, the slope",
    "0.5 (the slope)",
    "Estimate: 0.3\nLet me refine it.",
    "**1.** Fit a line",
    "1. x1=0.5 matters most",
    "Answer:\n1. Fit a line",
    "Take these steps.\n\n1.",
    "0.5 * 0.3 + 0.1 = 0.25",
    "0.5 x1 + 0.3 x2",
    "0.5 *",
    "y = 0.5 (x1 + x2)",
    "0.5 or 0.7",
    "0.5 to 0.7",
    "0.5, 0.7",
    "0.5 is too low",
    "0.5\nWait, it is 0.7",
    "0.5. No, that is off.",
    "The answer is not 0.5",
    "The answer is 0.5?",
    "y = 0.3\ny = 0.5",
    "The slope is:\n\n0.5",
    "Find the slope. It is 0.5.",
    "The nearest row has y = 0.3",
    "<think>The answer is 0.5",
    CutReply("The answer is 0.75"),
    "[THINK]Hm. The answer is 0.5",
]
NUMBERS = st.integers(-9999, 9999).map(lambda units: f"{units / 100:.2f}")


@pytest.mark.parametrize(("text", "value"), [*READ.items(), *((text, None) for text in UNREAD)])
def test_parse_answer(text, value):
    assert parse_answer(text) == value


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_model_that_runs_on_into_further_rows_is_read_at_its_first_number(template):
    first, completion = render([[1.0, 2.0]], [3.0], [4.0, 5.0], -0.25, template, 2)
    longer, _ = render([[1.0, 2.0], [4.0, 5.0], [6.0, 7.0]], [3.0, -0.25, 8.0], [9.0, 1.0], 0, template, 2)
    label = first[-8:]
    continuation = longer.partition(label + completion)[2]
    assert "8.0" in continuation
    assert parse_answer(completion + continuation) == -0.25


@given(
    thinking=st.sampled_from(["", "<think>The answer is {a}.</think>\n"]),
    working=st.lists(
        st.sampled_from(["1. Fit a line.", "2) Use {a}.", "{a} * {b} = {a}", "{a} is the slope.", "x1={b}"])
    ),
    ending=st.sampled_from(["Answer: {y}", "So y = {y}.", "The prediction is **{y}**", "$\\boxed{{{y}}}$"]),
    numbers=st.fixed_dictionaries(dict.fromkeys("aby", NUMBERS)),
)
def test_the_result_is_read_and_never_the_working(thinking, working, ending, numbers):
    unfinished = (thinking + "".join(f"{line}\n" for line in working)).format(**numbers)
    assert parse_answer(unfinished) is None
    assert parse_answer(unfinished + ending.format(**numbers)) == float(numbers["y"])


@pytest.mark.parametrize("reply", ["{}. This follows the trend.", "Answer: {}", "{} is my estimate."])
def test_whether_a_reply_is_read_does_not_depend_on_its_value(reply):
    values = [tenths / 10 for tenths in range(-110, 111)]
    assert [parse_answer(reply.format(value)) for value in values] == values


def test_a_model_that_writes_blank_lines_without_end_is_read():
    assert parse_answer("Hm." + "\n" * 50_000 + "Answer: 0.5") == 0.5


@given(st.text())
def test_parse_answer_gives_a_finite_number_or_none(text):
    value = parse_answer(text)
    assert value is None or np.isfinite(value)
