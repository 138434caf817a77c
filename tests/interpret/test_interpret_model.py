import json

import pytest

from routebench_dataset.cli.output import show
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation.episodes import ANSWER_TOKENS
from routebench_dataset.interpret.run import interpret_model
from routebench_dataset.interpret.tables import interpret_tables, study_tables
from routebench_dataset.models.dense.architecture import VALUES
from routebench_dataset.models.dense.regressor import save
from routebench_dataset.results.interpret import InterpretResult
from tests.interpret.models import dense, rows, stock, tokenizer
from tests.test_result_types import fits


def test_the_command_prints_one_object_that_repeats_and_names_no_folder(cli, tmp_path, capsys):
    save(dense("rows", experts=3), tmp_path / "small")
    printed = cli("interpret", tmp_path / "small", "--limit", 72, "--json").out
    result = json.loads(printed)
    assert (result["kind"], result["format_version"], result["config"]) == ("interpret", 2, "pairwise_tiny")
    assert result["episodes"] == {"fit": 36, "choose": 12, "scored": 24, "nuisance": 48}
    assert str(tmp_path) not in printed
    assert result == interpret_model(tmp_path / "small", limit=72)
    show(interpret_tables(result))
    assert "Random subspace" in capsys.readouterr().out


def test_the_learned_patch_adds_its_metrics_and_changes_no_other(cli, tmp_path, capsys):
    save(dense("rows"), tmp_path / "small")
    flags = "--limit", 72, "--fits", 2, "--learned", "--steps", 5, "--json"
    result = json.loads(cli("interpret", tmp_path / "small", *flags).out)
    assert fits(result, InterpretResult)
    show(interpret_tables(result))
    assert "Can the route be edited?" in capsys.readouterr().out
    learned, intervals = result.pop("learned"), result["intervals"].pop("learned")
    assert result == interpret_model(tmp_path / "small", limit=72, fits=2)
    assert list(learned["per_contrast"]) == ["sparse_dense", "clean_heavy", "global_local"]
    conditions = ["matched", "same_route", "untrained", "shuffled", "random_subspace"]
    assert (
        list(learned["per_contrast"]["clean_heavy"])
        == list(intervals["per_contrast"]["clean_heavy"])
        == conditions
    )
    assert list(learned["directions"]["clean_heavy"]) == ["clean_to_heavy_tail", "heavy_tail_to_clean"]


def test_a_language_model_has_no_learned_patch():
    with pytest.raises(InputError, match="writes text"):
        interpret_model(stock("gpt2"), learned=True)


def test_four_way_is_one_contrast_of_rank_three():
    result = interpret_model(dense("rows"), config="four_way_tiny", limit=144, fits=1, learned=True, steps=5)
    assert len(result["learned"]["directions"]["four_way"]) == 12
    assert list(result["probes"]["route"]["per_contrast"]) == ["four_way"]
    assert result["patching"]["rank"] == 3


def test_a_language_model_that_never_writes_a_number_has_probes_and_no_flips():
    swaps = [row["prompt"] for row in rows("regime_swap_tiny", 72)]
    context = (
        max(map(len, tokenizer()(swaps)["input_ids"])) + ANSWER_TOKENS
    )  # too short for some nuisance pairs
    model = stock("gpt2", n_positions=context)
    model.model.lm_head.weight.data[: len(VALUES)] = 0
    model.model.lm_head.weight.data[-2:, 0] = model.model.lm_head.weight.new_tensor([1, -1])
    model.model.generation_config.eos_token_id = [len(model.tokenizer) - 2, len(model.tokenizer) - 1]
    result = interpret_model(model, limit=72, fits=1)
    assert 0 <= result["probes"]["route"]["peak_auc"] <= 1
    assert 0 < result["episodes"]["nuisance"] < 48
    assert result["behaviour"]["unparseable"] == 24
    assert list(result["patching"]["conditions"]["matched"]) == ["single"]
    assert result["patching"]["conditions"]["matched"]["single"]["target_flip"] is None
    assert all(table.rows for table in study_tables(json.loads(json.dumps(result, allow_nan=False))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"config": "shots"}, "Unknown config"),
        ({"limit": 10}, "from 72 to 4,800"),
        ({"seed": -1}, "The seed"),
        ({"fits": 0}, "The number of fits"),
        ({"steps": 50}, "Only the learned patch takes steps"),
        ({"learned": True, "steps": 1}, "The number of steps"),
        ({"layers": ["layers"]}, "only for a torch module"),
        ({"config": "four_way_tiny", "data": "."}, "no pairs of four_way_tiny"),
        ({"config": "pairwise", "limit": 72}, "reads 4 dimensions"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        interpret_model(dense("rows"), **options)


def test_a_short_context_is_refused():
    with pytest.raises(InputError, match="shortest prompts"):
        interpret_model(stock("gpt2", n_positions=64), limit=72)


def test_the_pocket_model_is_refused_prompts_that_it_cannot_read():
    with pytest.raises(InputError, match="--allow unfamiliar-text"):
        interpret_model("builtin:pocket", limit=72)
