import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from routebench_dataset.episodes import TEMPLATES, parse_answer, parse_prompt, render
from routebench_dataset.episodes.prompts import PROSE
from routebench_dataset.errors import InputError


@given(
    units=arrays(
        int,
        array_shapes(min_dims=2, max_dims=2, min_side=2, max_side=13),
        elements=st.integers(-12_000, 12_000),
    ),
    decimals=st.sampled_from([2, 3]),
)
def test_every_template_parses_back_exactly(units, decimals):
    table = units / 10**decimals
    numbers = table[:-1, :-1], table[:-1, -1], table[-1, :-1]
    for template in TEMPLATES:
        prompt, completion = render(*numbers, table[-1, -1], template, decimals)
        assert [part.tolist() for part in parse_prompt(prompt)] == [part.tolist() for part in numbers]
        assert parse_answer(completion) == table[-1, -1]


def test_the_largest_numbers_keep_every_digit():
    prompt, _ = render([[999.99]], [-999.99], [0.01], 0, "scientific.bare", 2)
    assert [part.item() for part in parse_prompt(prompt)] == [999.99, -999.99, 0.01]
    with pytest.raises(InputError, match="smaller than 1000"):
        render([[1000.0]], [0], [0], 0, "lines.bare", 2)


def test_what_a_prompt_looks_like():
    numbers = [[1.2, -0.0]], [-0.5], [0.07, 3], -0.001
    assert render(*numbers, "lines.bare", 2) == ("x1=1.20 x2=0.00 y=-0.50\nx1=0.07 x2=3.00 y=", "0.00")
    assert render(*numbers, "pipes.examples", 3) == (
        "Examples:\nx1: 1.200 | x2: 0.000 | y: -0.500\nQuery:\nx1: 0.070 | x2: 3.000 | y:",
        " -0.001",
    )


@pytest.mark.parametrize("template", [name for name in TEMPLATES if name not in PROSE])
def test_a_paper_scale_episode_fits_1024_tokens_of_a_labelled_number_each(template):
    text = "".join(render(np.ones((32, 24)), np.ones(32), np.ones(24), 1, template, 3))
    # Each x takes in the separator after it. Each y is two tokens, so that a prompt can end at its label.
    tokens = re.findall(r"x\d+\W+[\d.e+]+[^\w\n]*|y[=:] ?|[\d.+][\d.e+]*|[A-Za-z]+|[^\w ]+", text)
    assert sum(token.startswith("x") for token in tokens) == 33 * 24
    assert len(tokens) <= 1024


@pytest.mark.parametrize(
    "prompt", ["", "hello", "x1=1 y=2\nx1=3 y=4", "x1=1 x2=2 y=3\nx1=4 y=", "x1= y=1 x1=2 y="]
)
def test_other_text_is_not_a_prompt(prompt):
    with pytest.raises(InputError, match="not a RouteBench prompt"):
        parse_prompt(prompt)
