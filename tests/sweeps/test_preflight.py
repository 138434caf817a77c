import shutil
from types import SimpleNamespace

import pytest

from routebench_dataset import InputError, sweep
from routebench_dataset.sweeps import preflight, slurm
from routebench_dataset.sweeps.folder import SweepFolder
from routebench_dataset.sweeps.preflight import judge_quota, judge_token
from routebench_dataset.sweeps.results import SweepCheck
from routebench_dataset.sweeps.trials import Measurement, bytes_in
from routebench_dataset.training.lora import trainer
from tests.hub import READ_TOKEN, TOKEN
from tests.sweeps.sweeps import write_recipe
from tests.test_result_types import fits

DENSE = """
kind = "dense"
groups = [
  {name = "a", sizes = ["tiny"], seeds = [0, 1]},
  {name = "b", sizes = ["tiny"], settings = {context = 4}},
]
settings = {layers = 1, width = 8, heads = 2, feed_forward = 8, batch_size = 6, configs = ["four_way_tiny"]}
"""


def levels(result):
    return {finding["name"]: finding["level"] for finding in result["findings"]}


def test_a_check_trains_on_the_longest_documents_and_foretells_the_size(tmp_path, monkeypatch, cli, hub):
    lengths, step_loss = [], trainer.step_loss

    def noting(model, documents, *rest):
        lengths.extend(len(document.tokens) for document in documents)
        return step_loss(model, documents, *rest)

    monkeypatch.setattr(trainer, "step_loss", noting)
    recipe, out = write_recipe(tmp_path, seeds=[1]), tmp_path / "runs" / "out"
    before = set(tmp_path.rglob("*"))
    done = cli("sweep", "--recipe", recipe, "--out", out, "--check", "--push", "org/archive", "--json")
    result, tried = done.json(), set(lengths)
    assert (done.status, set(tmp_path.rglob("*")), hub.repos) == (0, before, {})
    assert fits(result, SweepCheck)
    assert levels(result).keys() >= {
        "token",
        "device",
        "training",
        "memory",
        "time",
        "disk",
        "archive",
        "quota",
    }
    assert {queue: "".join(tokens) for queue, tokens in result["queue_tokens"].items()} == {
        "Cedar": " Cedar",
        "Birch": " Birch",
    }
    assert "chunk_gated_delta_rule" in result["slow_kernels"]

    lengths.clear()
    sweep(recipe, out)
    assert tried == {max(lengths)} != set(lengths)
    assert result["forecast"]["archive_bytes"] == pytest.approx(bytes_in(out), rel=0.1)
    assert sweep(recipe, out, check=True)["runs"] == 0


def test_a_run_that_would_fail_and_a_bad_key_are_both_reported(tmp_path, cli):
    recipe = write_recipe(tmp_path, docs=[1], seeds=[1], rates=[0.01, 1e30])
    (tmp_path / "slurm.toml").write_text('slurm_partiton = "gpu"')
    before = set(tmp_path.rglob("*"))
    done = cli(
        "sweep", "--recipe", recipe, "--out", tmp_path / "out", "--check", "--slurm", tmp_path / "slurm.toml"
    )
    assert (done.status, set(tmp_path.rglob("*"))) == (1, before)
    assert "This would stop the sweep: slurm, training." in done.out


def test_each_model_from_scratch_is_tried_and_the_disk_must_hold_them(tmp_path, monkeypatch):
    recipe, out = tmp_path / "dense.toml", tmp_path / "out"
    recipe.write_text(DENSE)
    (*_, refusal) = sweep(recipe, out, check=True, only=["b-*"])["findings"]
    assert (refusal["level"], "context" in refusal["detail"]) == ("failed", True)

    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    result = sweep(recipe, out, check=True, only=["a-*"])
    assert (result["passed"], result["runs"], len(result["trials"])) == (False, 2, 1)
    assert [name for name, level in levels(result).items() if level == "failed"] == ["disk"]
    assert list(tmp_path.iterdir()) == [recipe]


def test_a_cost_counts_the_steps_the_checkpoints_and_the_ending():
    measured = Measurement(
        {}, step_seconds=2, checkpoint_seconds=10, checkpoint_bytes=7, ending_seconds=30, peak_bytes=0
    )
    assert measured.cost(1000, 200, extra_seconds=5, size=9) == (2000 + 4 * 10 + 30 + 5, 9, 3 * 7, 400)
    assert measured.cost(200, 200, extra_seconds=0, size=9) == (400 + 30, 9, 0, 400)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"mem_gb": 16}, {}),
        ({"timeout_min": 60, "mem_gb": 4}, {"time limit": "warning", "task memory": "warning"}),
        ({"timeout_min": 9}, {"time limit": "failed"}),
        ({"slurm_time": "0:09:00", "slurm_mem": "4G"}, {}),
    ],
)
def test_a_task_must_ask_for_enough_time_and_memory(options, expected):
    found = [
        *preflight.judge_time_limit(slurm.minutes_allowed(options), hours=2, checkpoint_interval=600),
        *preflight.judge_task_memory(slurm.bytes_allowed(options), peak=8e9),
    ]
    assert levels({"findings": found}) == expected


@pytest.mark.parametrize(
    ("token", "repo", "message"),
    [
        (READ_TOKEN, "org/new", "may only read"),
        (READ_TOKEN, "org/other", "may not write"),
        ("hf_unknown", "org/new", "does not know the token"),
        (TOKEN, "stranger/new", "not in stranger"),
        (TOKEN, "org/other", "did not write"),
    ],
)
def test_a_token_or_a_repo_that_would_stop_the_sweep(tmp_path, hub, monkeypatch, token, repo, message):
    hub.create("org/other", files={"README.md": b"Someone else's card."})
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(InputError, match=message):
        judge_token(SweepFolder(tmp_path), [], repo, public=False)
    assert [len(repo.messages) for repo in hub.repos.values()] == [1]


def test_the_papers_archive_is_warned_of():
    assert [judge_quota(size, public=False)["level"] for size in (5e9, 1.3e12)] == ["passed", "warning"]


@pytest.mark.parametrize(
    ("second", "level"), [([" b"], "passed"), ([" b", "c"], "warning"), ([" a"], "failed")]
)
def test_queue_names_must_differ_and_should_be_as_long(second, level):
    assert preflight.judge_queues({"first": [" a"], "second": second})["level"] == level
