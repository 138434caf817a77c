"""A corner of the smoke recipe, and helpers for its workers."""

import json
import os
import time

RECIPE = """
model = "builtin:random-qwen3.5"
categories = 2
docs = {docs}
seeds = {seeds}
learning_rates = {rates}
checkpoint_seeds = [1]

[training]
rank = {rank}
train_embeddings = true
checkpoints = 2
steps = 2
batch_size = 1
warmup = 0

[scoring]
conditions = ["cloze"]
perplexity_text = {text}
"""


def write_recipe(folder, **changes):
    (folder / "text.txt").write_text("The chair is painted.")
    values = {
        "docs": [1, 2],
        "seeds": [1, 2],
        "rates": [0.01],
        "rank": 2,
        "text": json.dumps(str(folder / "text.txt")),
    }
    (folder / "corner.toml").write_text(RECIPE.format(**values | changes))
    return folder / "corner.toml"


def stamps(folder):
    return {path.parent.name: path.stat().st_mtime_ns for path in folder.glob("*/result.json")}


def wait_for(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def note_environment(folder, caller, wait):
    """The work of a worker that imports no torch."""
    if os.getpid() != caller:
        draft = folder / str(os.getpid())
        draft.write_text(json.dumps({name: os.getenv(name) for name in ("GOMP_SPINCOUNT", "KMP_BLOCKTIME")}))
        draft.rename(draft.with_suffix(".json"))
