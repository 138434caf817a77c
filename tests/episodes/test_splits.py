from collections import Counter
from functools import cache

import numpy as np
import pytest

from routebench_dataset.episodes import CONFIGS, Settings, Stream, parse_answer, parse_prompt, solve
from routebench_dataset.episodes.prompts import SEEN
from routebench_dataset.episodes.splits import DATA_VERSION, Split
from routebench_dataset.files import json_sha256

EVERY_SPLIT = [(config, split) for config in CONFIGS for split in CONFIGS[config].splits]
# Any change to the rows must come with a new data version.
ROWS_BY_VERSION = {"1.0.0": "c2ab836eeeed8f2b"}
AMBIGUOUS_BY_VERSION = {"1.0.0": "c9e9100620ead239"}


@cache
def rows(config, split="test", count=48, seed=0):
    return Split(config, split, seed).table(count).to_pylist()


def groups(config):
    by_id = {}
    for row in rows(config):
        by_id.setdefault(row["pair_id"], []).append(row)
    return list(by_id.values())


def points(row):
    return sorted(zip(row["support_x"], row["support_y"], strict=True))


def test_the_rows_are_those_of_this_data_version():
    def rounded(row):
        columns = ("solver_predictions", "extra_solver_predictions")
        return row | {c: {name: np.round(v, 6).tolist() for name, v in row[c].items()} for c in columns}

    plain = [at for at in EVERY_SPLIT if not CONFIGS[at[0]].in_doubt]
    digests = [json_sha256([rounded(row) for row in rows(*at)]) for at in plain]
    assert json_sha256(digests)[:16] == ROWS_BY_VERSION[DATA_VERSION]


def test_the_ambiguous_episodes_are_those_of_this_data_version():
    """Their posteriors are sampled, so those may differ in the last digits between machines."""
    prompts = [row["prompt"] for config in ("ambiguous", "ambiguous_tiny") for row in rows(config)]
    assert json_sha256(prompts)[:16] == AMBIGUOUS_BY_VERSION[DATA_VERSION]


@pytest.mark.parametrize(("config", "split"), EVERY_SPLIT)
def test_a_row_stores_what_its_prompt_shows(config, split):
    settings = Split(config, split).settings
    for row in rows(config, split)[::5]:
        x, y, query = parse_prompt(row["prompt"])
        assert (x.tolist(), y.tolist(), query.tolist()) == (
            row["support_x"],
            row["support_y"],
            row["query_x"],
        )
        assert parse_answer(row["completion"]) == round(row["target"], row["decimals"])
        assert len(row["extra_targets"]) == len(row["extra_query_x"]) == (0 if split == "train" else 16)
        queries = np.array([[query, *row["extra_query_x"]]])
        for name, answers in solve(x[None], y[None], queries, settings).items():
            assert answers[0].tolist() == [
                row["solver_predictions"][name],
                *row["extra_solver_predictions"][name],
            ]


def test_a_row_depends_on_neither_the_count_nor_the_workers():
    split = Split("pairwise_tiny", "test")
    long = split.table(700, workers=3)
    assert long.slice(0, 333).equals(split.table(333))
    assert [int(name.rsplit("/")[-1]) for name in long["id"].to_pylist()] == list(range(700))


def test_no_seed_split_config_or_stream_shares_an_episode():
    sources = [rows(*at) for at in EVERY_SPLIT if at[0].endswith("_tiny")] + [rows("pairwise_tiny", seed=1)]
    queries = [{tuple(row["query_x"]) for row in source} for source in sources]
    queries.append(set(map(tuple, Stream("pairwise_tiny").take(0, 600).query_x[:, 0].tolist())))
    assert len(set().union(*queries)) == sum(map(len, queries))
    assert len(queries[-1]) == 600


@pytest.mark.parametrize(
    "config",
    [
        name
        for name in CONFIGS
        if name.endswith("_tiny") and not name.startswith(("transitions", "ambiguous"))
    ],
)
def test_regimes_are_balanced(config):
    counts = Counter(row["regime"] for row in rows(config, count=36))
    assert set(counts.values()) == {9 if config.startswith("four_way") else 6}


def test_the_shifts_of_test_ood():
    layouts, wrappers = map(set, zip(*(name.split(".") for name in SEEN), strict=True))
    shifted = rows("pairwise", "test_ood")
    for row in shifted:
        layout, wrapper = row["template_id"].split(".")
        assert (layout not in layouts) == (row["variant"] == "format")
        assert (wrapper not in wrappers) == (row["variant"] == "lexical")
        assert (row["support_y"] == sorted(row["support_y"])) == (row["variant"] == "order")
    assert Counter(row["variant"] for row in shifted) == {
        "format": 12,
        "order": 12,
        "lexical": 12,
        "prior": 12,
    }
    prior = Counter(row["regime"] for row in shifted if row["variant"] == "prior")
    assert prior == {"sparse": 3, "dense": 1, "clean": 1, "heavy_tail": 3, "global": 1, "local": 3}


@pytest.mark.parametrize(("config", "size"), [("nuisance", 2), ("natural_language", 3)])
def test_a_group_has_the_same_numbers_on_other_surfaces(config, size):
    for first, *others in groups(config):
        assert len({row["prompt"] for row in (first, *others)}) == size
        for row in others:
            assert points(row) == points(first)
            assert all(row[key] == first[key] for key in ("regime", "query_x", "target", "extra_targets"))
            assert row["solver_predictions"] == pytest.approx(first["solver_predictions"], abs=1e-9)


def test_a_swap_keeps_x_and_the_template():
    for first, second in groups("regime_swap"):
        kept = ("contrast", "support_x", "query_x", "extra_query_x", "template_id", "decimals")
        assert all(first[key] == second[key] for key in kept)
        assert all(first[key] != second[key] for key in ("regime", "oracle_route", "support_y", "target"))


def test_shots():
    sizes = {(row["variant"], len(row["support_y"])) for row in rows("shots")}
    assert sizes == {(f"shots={count}", count) for count in (8, 16, 32, 64)}


def test_transitions_have_the_grade_that_they_name():
    quiet = Settings(noise=0, dimensions=6, normalise=False)
    for row in Split("transitions", "test", settings=quiet).table(40).to_pylist():
        weights = np.linalg.lstsq(row["extra_query_x"], row["extra_targets"])[0]
        kind, grade = row["variant"].split("=")
        if kind == "nonzeros":
            assert np.sum(np.abs(weights) > 1e-3) == int(grade)
        else:
            assert np.mean(np.abs(row["support_y"] - row["support_x"] @ weights) > 0.5) == float(grade)


def test_the_regimes_follow_their_laws():
    episodes = Stream(settings=Settings(normalise=False), queries=40).take(0, 1200)
    for regime in ("sparse", "dense", "clean", "heavy_tail", "global"):
        own = episodes[episodes.regime == regime]
        weights = np.matvec(np.linalg.pinv(own.query_x), own.targets)
        noise = np.abs(own.support_y - np.matvec(own.support_x, weights))
        assert own.targets.var() == pytest.approx(1, abs=0.1)
        if regime == "heavy_tail":
            assert np.mean(np.sum(noise > 0.9, axis=1)) == pytest.approx(2, abs=0.2)
        else:
            assert np.sqrt(np.mean(noise**2)) == pytest.approx(0.1, abs=0.005)
        if regime == "sparse":
            assert set(np.sum(np.abs(weights) > 1e-3, axis=1)) == {2, 3, 4}
        if regime == "clean":
            assert set(np.linalg.matrix_rank(own.support_x, tol=0.05)) == {12}
