"""Each form of the inputs scores as lists do, or is refused."""

from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from datasets import Dataset, DatasetDict
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import default_collate

from routebench_dataset import InputError
from routebench_dataset.episodes.splits import load_episodes
from routebench_dataset.metrics.modules import Routing, Selectivity
from routebench_dataset.rules import default_rules, make_questions
from tests.compatibility.compare import leaves

QUESTIONS = Dataset.from_list(make_questions(default_rules().first(2), ["direct", "retrieval_rule"]))
CHOSEN = [row["answer"] if place % 3 else row["choices"][0] for place, row in enumerate(QUESTIONS)]
# As many rows as further queries, so that a transposed column would go unnoticed by its length.
EPISODES = load_episodes("pairwise_tiny", "test", limit=16)
NUMBERS = [row["huber"] for row in EPISODES["solver_predictions"]]
FURTHER = [row["lasso"] for row in EPISODES["extra_solver_predictions"]]

REFERENCES = {
    "dicts": lambda rows: rows.to_list(),
    "generator": lambda rows: (row for row in rows),
    "slice": lambda rows: rows[:],
    "arrow": lambda rows: pa.Table.from_pylist(rows.to_list()),
    "frame": lambda rows: rows.to_pandas(),
    "nullable frame": lambda rows: rows.to_pandas().convert_dtypes(),
    "records": lambda rows: rows.to_pandas().to_dict("records"),
    "series": lambda rows: [row for _, row in rows.to_pandas().iterrows()],
    "columns of a frame": lambda rows: rows.to_pandas().to_dict("list"),
    "through pandas": lambda rows: Dataset.from_pandas(rows.to_pandas()),
    "torch format": lambda rows: rows.with_format("torch"),
    "torch rows": lambda rows: list(rows.with_format("torch")),
    "numpy slice": lambda rows: rows.with_format("numpy")[:],
}
PREDICTIONS = {
    "tuple": lambda values, ids: tuple(values),
    "iterator": lambda values, ids: iter(values),
    "array": lambda values, ids: np.array(values),
    "arrow": lambda values, ids: pa.array(values),
    "series": lambda values, ids: pd.Series(values),
    "filtered series": lambda values, ids: pd.Series(values, range(0, 2 * len(ids), 2)),
    "series by id": lambda values, ids: pd.Series(values, ids)[::-1],
    "mapping by id": lambda values, ids: dict(reversed(list(zip(ids, values, strict=True)))),
}


def routing(predictions=NUMBERS, references=EPISODES, further=FURTHER, batched=False):
    metric, given = Routing(), {"predictions": predictions, "references": references}
    if batched:
        metric.add_batch(**given)
    return leaves(metric.compute(**({} if batched else given), extra_predictions=further, resamples=8))


def selectivity(predictions=CHOSEN, references=QUESTIONS, batched=False, **options):
    metric, given = Selectivity(), {"predictions": predictions, "references": references}
    if batched:
        metric.add_batch(**given)
    return metric.compute(**({} if batched else given), **options)


@cache
def plain_routing():
    """Some forms hold float32."""
    return {
        k: pytest.approx(v, rel=1e-3, abs=1e-3) if isinstance(v, float) else v for k, v in routing().items()
    }


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("form", REFERENCES)
def test_references_in_any_form(form, batched):
    assert routing(references=REFERENCES[form](EPISODES), batched=batched) == plain_routing()
    assert selectivity(references=REFERENCES[form](QUESTIONS), batched=batched) == selectivity()


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("form", PREDICTIONS)
def test_predictions_in_any_form(form, batched):
    numbers, further = (PREDICTIONS[form](own, list(EPISODES["id"])) for own in (NUMBERS, FURTHER))
    assert routing(numbers, further=further, batched=batched) == plain_routing()
    assert selectivity(PREDICTIONS[form](CHOSEN, list(QUESTIONS["id"])), batched=batched) == selectivity()


@pytest.mark.parametrize("format_", [None, "torch"])
def test_a_collated_batch_and_tensors(format_):
    batch = default_collate(list(EPISODES.remove_columns("pair_id").with_format(format_)))
    numbers = torch.tensor(NUMBERS, requires_grad=True)
    assert routing(numbers, batch, torch.tensor(FURTHER), batched=True) == plain_routing()
    assert routing(list(numbers), batch, pd.DataFrame(FURTHER)) == plain_routing()


def test_a_batch_is_kept_as_it_was_when_added():
    metric, buffer = Routing(), torch.empty(8, dtype=torch.float64)
    for start in (0, 8):
        buffer[:] = torch.tensor(NUMBERS[start : start + 8], dtype=torch.float64)
        metric.add_batch(predictions=buffer, references=EPISODES[start : start + 8])
    assert metric.compute(resamples=0)["nrmse"] == routing()["/nrmse"]


@settings(max_examples=10)
@given(st.permutations(range(16)).filter(lambda order: order != sorted(order)))
def test_a_shuffled_index_is_followed_only_if_the_references_share_it(order):
    frame = EPISODES.to_pandas().assign(mine=NUMBERS)
    shuffled = frame.iloc[order]
    assert routing(shuffled["mine"], shuffled, None) == routing(further=None)
    for predictions, references in ((shuffled["mine"], EPISODES), (frame["mine"], shuffled)):
        with pytest.raises(InputError, match="index of its own"):
            routing(predictions, references, None)


def test_a_gap_in_a_frame_is_an_unanswered_question():
    chosen = [None, *CHOSEN[1:]]
    for dtype in (None, "string"):
        result = selectivity(pd.Series(chosen, dtype=dtype), allow_unanswered=True)
        assert result == selectivity(chosen, allow_unanswered=True)


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"predictions": dict(enumerate(NUMBERS))}, "index of its own"),
        ({"predictions": set(NUMBERS)}, "It is a set"),
        ({"predictions": bytes(16)}, "It is a bytes"),
        ({"predictions": pd.DataFrame({"mine": NUMBERS})}, "not list"),
        ({"references": DatasetDict(test=EPISODES)}, "mapping of 'test'"),
        ({"references": EPISODES.to_pandas().to_dict()}, "id is a dict"),
        ({"references": EPISODES[0]}, "id is a str"),
        ({"references": EPISODES[:] | {"target": [0.0]}}, "columns of 1 and 16"),
    ],
)
def test_what_cannot_be_lined_up_is_refused(given, message, batched):
    with pytest.raises(InputError, match=message):
        routing(**given, batched=batched)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"references": [row | {"assignment": 0.5} for row in QUESTIONS]}, "0.5 in 'assignment'"),
        ({"references": [row | {"choices": str(row["choices"])} for row in QUESTIONS]}, "in 'choices'"),
        ({"scores": [dict.fromkeys(row["choices"], 0.0) for row in QUESTIONS]}, "a number for each choice"),
    ],
)
def test_a_column_that_lost_its_type_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        selectivity(**given)
