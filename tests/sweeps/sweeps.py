"""A corner of the smoke recipe."""

import json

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
