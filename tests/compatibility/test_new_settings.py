"""A setting that a later release adds orphans none of the first release's runs."""

import pytest
from pydantic.fields import FieldInfo

from routebench_dataset import InputError
from routebench_dataset.episodes import Settings
from routebench_dataset.training import run as keys
from routebench_dataset.training.dense.settings import DenseSettings
from routebench_dataset.training.lora.recipe import LoraRecipe
from routebench_dataset.training.lora.settings import LoraSettings, ScoringSettings
from routebench_dataset.training.pocket.run import PocketSettings
from tests.compatibility import calls

HISTORIES = {
    LoraSettings: keys.LORA_HISTORY,
    ScoringSettings: keys.SCORING_HISTORY,
    Settings: keys.GENERATOR_HISTORY,
    DenseSettings: keys.DENSE_HISTORY,
    PocketSettings: keys.POCKET_HISTORY,
}


def rebuild():
    for model in (*HISTORIES, LoraRecipe):
        model.model_rebuild(force=True)


@pytest.fixture
def add_setting(stored):
    """Gives settings classes a field `novelty`, as an edit of their source would."""

    def add(*models, default=0):
        for model in models:
            model.model_fields["novelty"] = FieldInfo(annotation=int, default=default)
        rebuild()

    yield add
    for model in HISTORIES:
        model.model_fields.pop("novelty", None)
    rebuild()


@pytest.mark.parametrize("model", HISTORIES)
def test_every_later_setting_has_its_first_default_on_record(model):
    history = HISTORIES[model]
    assert model.model_fields.keys() == {*history.released.split(), *history.first_defaults}, (
        "Add the new setting to `first_defaults` in training/run.py, with the value that old runs had."
    )


def test_runs_sweeps_and_archives_keep_their_keys(add_setting):
    add_setting(*HISTORIES)
    with calls.counted_steps() as steps:
        assert calls.train_lora("runs/lora", novelty=0)["key"] == calls.read_json("runs/lora/run.json")["key"]
        assert calls.train_dense("runs/dense")["key"] == calls.read_json("runs/dense/run.json")["key"]
        assert calls.sweep("runs/sweep", push=calls.ARCHIVE)["archive"]["runs"] == 1
    assert steps.call_count == 0


@pytest.mark.parametrize(
    ("train", "folder", "change"),
    [
        (calls.train_lora, "runs/lora", {"novelty": 1}),
        (calls.train_dense, "runs/dense", {"novelty": 1}),
        (calls.train_dense, "runs/dense", {"generator": {"novelty": 1}}),
    ],
)
def test_another_value_makes_another_run(add_setting, train, folder, change):
    add_setting(*HISTORIES)
    with pytest.raises(InputError, match=r"other settings \(novelty\)"):
        train(folder, **change)


@pytest.mark.parametrize(
    "model", [LoraSettings, ScoringSettings, Settings, DenseSettings]
)  # with a stored run
def test_a_default_that_has_moved_does_not_pass_for_the_first(add_setting, monkeypatch, model):
    add_setting(model, default=1)
    monkeypatch.setitem(HISTORIES[model].first_defaults, "novelty", 0)
    kind = "lora" if model in (LoraSettings, ScoringSettings) else "dense"
    with pytest.raises(InputError, match=r"other settings \(novelty\)"):
        getattr(calls, f"train_{kind}")(f"runs/{kind}")
