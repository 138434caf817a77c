import numpy as np
import pyarrow as pa
import pytest

from routebench_dataset import InputError
from routebench_dataset.episodes.batch import EpisodeBatch, batches, map_batches, take
from routebench_dataset.episodes.splits import load_episodes, load_table

FORMS = {
    "table": lambda rows: rows.with_format("arrow")[:],
    "dataset": lambda rows: rows,
    "iterable dataset": lambda rows: rows.to_iterable_dataset(),
    "dicts": lambda rows: rows.to_list(),
    "dicts of arrays": lambda rows: [{name: np.array(value) for name, value in row.items()} for row in rows],
    "pandas records": lambda rows: rows.to_pandas().to_dict("records"),
}


@pytest.fixture(scope="module")
def rows():
    return load_episodes("shots_tiny", "test", limit=48).select([47, 3, 4, 5, 20, 0, 9, 30])


@pytest.mark.parametrize("form", FORMS)
def test_rows_in_any_form_reach_a_model_with_their_numbers_and_in_their_order(rows, form):
    expected, seen = rows.to_list(), []
    for positions, batch in batches(FORMS[form](rows), size=3):
        assert len(batch) <= 3
        for place, position in enumerate(positions):
            row = expected[position]
            assert batch.support_x[place].tolist() == row["support_x"]
            assert batch.support_y[place].tolist() == row["support_y"]
            assert batch.query_x[place].tolist() == [row["query_x"], *row["extra_query_x"]]
            assert batch.text["prompt"][place].as_py() == row["prompt"]
            seen.append(position)
    assert sorted(seen) == list(range(len(rows)))
    assert map_batches(lambda batch: batch.support_y, FORMS[form](rows)) == list(rows["support_y"])


def test_ragged_rows_are_refused_even_if_their_numbers_would_fill_an_array(rows):
    row = rows[0]
    first, second, *rest = row["support_x"]
    ragged = pa.Table.from_pylist([row | {"support_x": [first[:-1], [*second, 0.0], *rest]}])
    for broken in (ragged, rows, [row | {"extra_query_x": [[1.0]]}], [row | {"query_x": None}], [], "rows"):
        with pytest.raises(InputError, match="all of one shape"):
            EpisodeBatch.of(broken)


def test_take_gives_what_arrow_gives():
    table = pa.concat_tables(pa.table({"n": range(start, start + 4)}) for start in (0, 4, 8))
    for positions in ([5], [2, 3, 4, 5, 9], [11, 0, 1, 1]):
        assert take(table, positions) == table.take(positions)


def test_leaving_out_the_prompts_changes_no_other_column():
    whole, bare = (load_table("nuisance_tiny", "test", limit=25, prompts=shown) for shown in (True, False))
    assert bare["prompt"].null_count == len(bare) == 24
    assert bare.drop_columns(["prompt", "completion"]) == whole.drop_columns(["prompt", "completion"])
