"""The first release's runs, its sweep and its archive: none is trained twice, and each still loads."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from routebench_dataset import load_run, sweep, verify
from routebench_dataset.models.dense import find_dense
from routebench_dataset.release import load_split
from tests.compatibility import calls
from tests.compatibility.compare import assert_holds

pytestmark = pytest.mark.usefixtures("stored")

ADAPTER, WEIGHTS = "adapter_model.safetensors", "model.safetensors"
SWEEP_RUN = "c1_d2_s1"


@pytest.mark.parametrize("folder", ["runs/lora", "runs/dense", "runs/sweep", "archive"])
def test_a_folder_passes_its_checksums(folder):
    assert verify(folder)["passed"]


@pytest.mark.parametrize(("kind", "train"), [("lora", calls.train_lora), ("dense", calls.train_dense)])
def test_a_finished_run_is_returned_untouched(kind, train):
    before = calls.read_files(f"runs/{kind}")
    assert_holds(train(f"runs/{kind}"), f"runs/{kind}/result.json")
    assert calls.read_files(f"runs/{kind}") == before


def test_every_setting_of_the_release_is_still_taken():
    lora, dense = (calls.read_json(f"runs/{kind}/result.json") for kind in ("lora", "dense"))
    assert calls.train_lora("runs/lora", **lora["settings"]["training"] | lora["pace"])["key"] == lora["key"]
    settings = dense["settings"] | {"generator": {}, "micro_batch": 2}
    assert calls.train_dense("runs/dense", **settings)["key"] == dense["key"]


@pytest.mark.parametrize(
    ("kind", "resume", "weights"),
    [
        ("lora", lambda folder: calls.train_lora(folder, "base"), ADAPTER),
        ("dense", calls.train_dense, WEIGHTS),
    ],
    ids=["lora", "dense"],
)
def test_an_interrupted_run_ends_as_the_releases_whole_run_did(kind, resume, weights):
    whole, resumed = Path("runs", kind), Path("runs", f"{kind}-interrupted")
    with calls.counted_steps() as steps:
        result = resume(resumed)
    assert steps.call_count == calls.STEPS - calls.STEPS_BEFORE_SAVE
    expected, actual = (load_file(folder / "final_model" / weights) for folder in (whole, resumed))
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    released = calls.read_json(whole / "result.json")
    assert result.keys() >= released.keys()
    assert result["summary"].keys() >= released["summary"].keys()
    assert verify(resumed)["passed"]


@pytest.mark.parametrize(
    ("source", "run", "checkpoint", "folder"),
    [
        ("runs/lora", "", 0, "runs/lora/initial"),
        ("runs/lora", "", calls.STEPS, f"runs/lora/checkpoint-{calls.STEPS}"),
        ("runs/sweep", SWEEP_RUN, None, f"runs/sweep/{SWEEP_RUN}/final_model"),
        (calls.ARCHIVE, SWEEP_RUN, None, f"archive/{SWEEP_RUN}/final_model"),
        ("freed-sweep", SWEEP_RUN, None, f"archive/{SWEEP_RUN}/final_model"),
    ],
)
def test_an_adapter_loads_with_its_stored_weights(source, run, checkpoint, folder, hub):
    archive = hub.repos["model", calls.ARCHIVE]
    archive.commits[calls.read_json(f"freed-sweep/{SWEEP_RUN}/freed.json")["commit"]] = archive.files
    model, _ = load_run(source, run, checkpoint)
    loaded = {name.replace(".default", ""): value for name, value in model.state_dict().items()}
    expected = load_file(Path(folder, ADAPTER))
    torch.testing.assert_close({name: loaded[name] for name in expected}, expected, atol=0, rtol=0)


def test_a_dense_model_has_the_handles_that_the_manual_shows():
    rows = load_split("data", "routebench", "pairwise_tiny", "test").to_list()
    model, states = find_dense("runs/dense"), []
    model.backbone.layers[0].register_forward_hook(lambda _layer, _inputs, output: states.append(output))
    batch = model.encode(rows)
    answers = model.answer(batch)
    assert (answers.shape, len(batch.queries), len(states)) == ((12, 17), 12, 1)
    assert not torch.equal(model.untrained(seed=0).answer(batch), answers)


def test_a_finished_sweep_trains_nothing_and_gives_its_table():
    with calls.counted_steps() as steps:
        assert_holds(calls.sweep("runs/sweep"), "runs/sweep.json")
    assert steps.call_count == 0
    assert_holds(sweep(out="runs/sweep", table=True), "runs/sweep.json")


def test_a_sweep_grows_into_the_releases_archive(hub):
    recipe = Path("inputs/recipe.toml")
    recipe.write_text(recipe.read_text().replace("seeds = [1]", "seeds = [1, 2]"))
    with calls.counted_steps() as steps:
        result = calls.sweep("freed-sweep", push=calls.ARCHIVE)
    assert steps.call_count == 2  # those of the new seed alone
    assert result["cells"][0]["figures"]["perplexity_ratio"]["seeds"] == 2
    archived = hub.repos["model", calls.ARCHIVE].files
    assert len(archived["sweep_results.jsonl"].splitlines()) == 2
    for path, content in calls.read_files(f"archive/{SWEEP_RUN}").items():
        assert archived[f"{SWEEP_RUN}/{path}"] == content
