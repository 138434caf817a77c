"""Small category files in each format, for the tests of the readers and of the builds."""

import json

TOML = """\
[[category]]
id = "seating"
train_nouns = ["chair", "stool"]
eval_nouns = ["settee", "pew"]
properties = ["is painted", "has a cushion", "is wobbly", "needs oil / does not need oil"]
first_queue_when = "has no cushion"

[[category]]
id = "tables"
train_nouns = ["desk", "café table"]
eval_nouns = ["bureau", "workbench"]
twin_of = "seating"

[[category]]
id = "cups"
train_nouns = ["cup", "beaker"]
eval_nouns = ["mug", "tumbler"]
properties = ["is chipped", "has a handle", "is blue", "has an emblem"]
"""

CSV = """\
id,train_nouns,eval_nouns,property_1,property_2,property_3,property_4,twin_of,first_queue_when
seating,"chair, stool","settee, pew",is painted,has a cushion,is wobbly,needs oil / does not need oil,,has no cushion
tables,"desk, café table","bureau, workbench",,,,,seating,
cups,"cup, beaker","mug, tumbler",is chipped,has a handle,is blue,has an emblem,,
"""  # noqa: E501

# In CATT's shape. Its split is one that the nearest trained case solves.
PUBLISHED = {
    "category_id": "kites",
    "train_nouns": ["kite", "windsock"],
    "test_nouns": ["streamer", "balloon"],
    "facts": ["frayed", "tail", "spots", "eyelet"],
    "phrases": {"frayed": "frayed", "tail": "long tail", "spots": "spots", "eyelet": "eyelet"},
    "kinds": {"frayed": "adj", "tail": "noun", "spots": "noun", "eyelet": "noun"},
    "truth_table": "1111000011110000",
    "train_cases": [7, 0, 5, 2, 1, 4, 3, 6],
    "test_cases": [15, 8, 9, 10, 11, 12, 13, 14],
    "text": "ignored",
}


def write(folder, name, text):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_published(folder, **changes):
    return write(folder, "rules.jsonl", json.dumps(PUBLISHED | changes) + "\n")
