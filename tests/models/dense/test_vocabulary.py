from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routebench_dataset.episodes import TEMPLATES, Stream, render
from routebench_dataset.episodes.prompts import PROSE
from routebench_dataset.models.dense.architecture import make_tokenizer, vocabulary_size
from routebench_dataset.models.dense.encoding import PADDING, TokenEncoder
from routebench_dataset.training.dense.settings import dense_settings


def encoder_of(size):
    architecture = dense_settings(size, encoding="tokens").architecture
    return TokenEncoder(architecture, make_tokenizer(architecture.dimensions, architecture.context))


@pytest.fixture(scope="module")
def tiny():
    return encoder_of("tiny")


@pytest.fixture(scope="module")
def paper():
    return encoder_of("44m")


def test_a_number_is_one_token_that_names_its_column(tiny):
    prompt, completion = render(
        [[-1.2, 0.004, -0.006, 7.5]], [0.567], [1, 2, 3, 4], -0.5, "brackets.predict", 3
    )
    assert tiny.tokenizer.tokenize(prompt + completion) == [
        *("Predict", "the", "last", "output", ".", "\n"),
        *("Row", "[", "x1=-1.20", "x2=0.00", "x3=0.00", "x4=5.99", "y=", "0.56", "]"),
        *("Row", "[", "x1=1.00", "x2=2.00", "x3=3.00", "x4=4.00", "y=", "-0.50"),
    ]
    assert len(tiny.tokenizer) == vocabulary_size(4)


thousandths = st.integers(-120, 120) | st.integers(-6100, 6100) | st.integers(-999_000, 999_000)


@settings(max_examples=25)
@given(st.lists(thousandths, min_size=15, max_size=15), st.sampled_from([2, 3]))
def test_training_ids_are_those_of_the_text_in_every_template(tiny, numbers, decimals):
    table = np.round(np.reshape(numbers, (3, 5)) / 1000, decimals) + 0.0
    x, y, query, target = table[:2, :4], table[:2, 4], table[2, :4], table[2, 4]
    count = len(TEMPLATES)
    episodes = replace(
        Stream("pairwise_tiny").take(0, count),
        support_x=np.tile(x, (count, 1, 1)),
        support_y=np.tile(y, (count, 1)),
        query_x=np.tile(query, (count, 1, 1)),
        targets=np.full((count, 1), target),
        template_id=np.array(list(TEMPLATES)),
        decimals=np.full(count, decimals),
    )
    batch, labels = tiny.labelled(episodes)
    for place, template in enumerate(TEMPLATES):
        prompt, completion = render(x, y, query, target, template, decimals)
        apart = tiny.tokenizer([prompt, completion])["input_ids"]
        (end,) = batch.queries[place].tolist()
        assert apart == [batch.inputs[place, : end + 1].tolist(), [labels[place, end].item()]], template
        assert tiny.tokenizer(prompt + completion)["input_ids"] == apart[0] + apart[1]
        assert tiny.tokenizer.unk_token_id not in apart[0]


def test_at_paper_scale_the_ids_agree_too(paper):
    episodes = Stream(templates=list(TEMPLATES)).take(0, 24)
    numbers = episodes.support_x, episodes.support_y, episodes.query_x[:, 0], episodes.targets[:, 0]
    prompts = [
        prompt for prompt, _ in map(render, *numbers, episodes.template_id, episodes.decimals.tolist())
    ]
    with_room_for_prose = paper.architecture.model_copy(update={"context": 2048})
    batch, _ = TokenEncoder(with_room_for_prose, paper.tokenizer).labelled(episodes)
    written = [
        ids[segments != PADDING].numpy() for ids, segments in zip(batch.inputs, batch.segments, strict=True)
    ]
    for direct, read in zip(written, paper.tokenize(prompts), strict=True):
        assert direct.tolist() == read.tolist()


def test_every_numeric_template_fits_the_papers_context_and_the_rest_fit_twice_that(paper):
    for name in TEMPLATES:
        if name in PROSE:
            assert 1024 < paper.length(name, 32) < 2048
        else:
            assert paper.length(name, 32) < 1024 < paper.length(name, 64) < 2048
