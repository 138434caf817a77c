"""Every format that we store, with its version, and the file names that several layers know.

Raise a version only when an earlier release could no longer read the format. Earlier versions stay readable.
"""

from enum import Enum
from typing import TypedDict

from routebench_dataset.errors import InputError

RUN_FILE = "run.json"
RESULT_FILE = "result.json"
SWEEP_RESULTS_FILE = "sweep_results.jsonl"
FINAL_MODEL = "final_model"
"""The subfolder of a run that holds its last weights."""
RETRAINED = "retrained"
"""The subfolder of a run that holds its ground truth for attribution. It may grow after the run has ended."""


class Tag(TypedDict):
    """What every result says about itself."""

    kind: str
    format_version: int


class Format(Enum):
    # Files
    MANIFEST = "manifest", 1  # manifest.json, in a dataset, a run, a page or a Hub repo
    CATEGORIES = "categories", 1  # a user's categories, in TOML
    JOURNAL = "journal", 1  # replies.jsonl: the paraphrase writer's paid replies
    ANSWERS = "answers", 2  # the file of --save
    TAUGHT_RULES = "taught_rules", 1  # routebench.json, beside an adapter
    MODEL_RECORD = "model_record", 1  # in the config of an adapter or an export
    DENSE_MODEL = "dense_model", 1  # dense.json, beside a model trained from scratch
    DENSE_TRAINING = "dense_training", 1  # training.json: a dense run's curve, until it is scored
    RUN = "run", 1  # run.json and result.json
    SWEEP = "sweep", 1  # sweep.json, freed.json and the record of each failure
    SCORES = "scores", 1  # the .npz of `attribute`
    RETRAINED = "retrained", 1  # a run's retrained/*.npz

    # Results. The first release gave a kind only to runs, `baselines`, `episodes`, `rules` and `interpret`.
    BUILD = "build", 1
    VERIFY = "verify", 1
    PUSH = "push", 1
    ROUTING = "routing", 1
    SELECTIVITY = "selectivity", 1
    BASELINES = "baselines", 1
    EPISODES = "episodes", 1
    RULES = "rules", 1
    COMPARE = "compare", 1
    INTERPRET = "interpret", 1
    REPORT = "report", 1
    BROWSER = "browser", 1
    SWEEP_ESTIMATE = "sweep_estimate", 1  # of --dry-run
    SWEEP_STATUS = "sweep_status", 1
    SWEEP_CHECK = "sweep_check", 1  # of --check
    EXPORT = "export", 1
    ATTRIBUTE = "attribute", 1
    ATTRIBUTION = "attribution", 1
    RETRAIN = "retrain", 1
    DEMO = "demo", 1

    def __init__(self, kind: str, version: int) -> None:
        self.kind, self.version = kind, version

    @property
    def tag(self) -> Tag:
        return {"kind": self.kind, "format_version": self.version}

    def check(self, version: int, source: object) -> None:
        """Refuse what a later release wrote, rather than guess at it."""
        if version > self.version:
            raise InputError(f"{source} was written by a later routebench. Upgrade routebench-dataset.")
