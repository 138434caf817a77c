"""What scores the answers of the first release, which saved only each question's id and a hash of its words.

The questions are made again, and must match those hashes.
"""

from typing import Any

from routebench_dataset.episodes.splits import Split, load_episodes
from routebench_dataset.errors import InputError
from routebench_dataset.evaluation import episodes as ask_episodes
from routebench_dataset.evaluation import rules as ask_rules
from routebench_dataset.evaluation.answers import SavedAnswers, question_hash
from routebench_dataset.files import StrPath
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.record import RECORD, TrainingRules
from routebench_dataset.progress import say
from routebench_dataset.rules import CONDITIONS, RuleSet, default_rules, make_questions
from routebench_dataset.scoring import routing_answers, selectivity_answers

EARLIER = "comes from an earlier release, which did not save the right answers"


def with_questions(saved: SavedAnswers, named: RuleSet | None, template: str, untrained: int) -> SavedAnswers:
    """Under the `named` rules, or those of the file's run, or the default ones if the file shows them."""
    record = saved.path.parent / FINAL_MODEL / RECORD
    known = named or (TrainingRules.read(record).rules if record.is_file() else None)
    conditions = [name for name in CONDITIONS if any(f"/{name}/" in key for key in saved.lines)]
    made = make_questions(known or default_rules(), conditions, all_nouns=True, template=template)
    rows = [
        row
        for row in made
        if saved.lines.get(row["id"], {}).get("question") == question_hash(ask_rules.shown_of(row))
    ]
    if len(rows) < len(saved.lines):
        raise InputError(
            f"{saved.path} {EARLIER}, and {len(saved.lines) - len(rows):,} of its questions are not those "
            "that these options make. Give the --data, or the --categories-file, --seed and --queues, that "
            "its rules came from, and any --question-template."
        )
    categories = list(dict.fromkeys(row["category_id"] for row in rows))
    # Every seed asks in the same words. Only a question that states the rule tells one from another.
    if not known and {row["category_id"] for row in rows if "gold" in row["condition"]} != set(categories):
        raise InputError(
            f"{saved.path} {EARLIER}, and its questions do not show which seed drew the rules. "
            "Give --seed: 0 for the default rules, or else the seed that was used."
        )
    if untrained >= len(categories):
        raise InputError(
            f"{saved.path} has {len(categories)} categories, so {untrained} cannot be untrained."
        )
    if not (untrained or record.is_file()):
        say(f"{saved.path} does not mark a control. If its last categories were one, give --untrained.")
    control = categories[len(categories) - untrained :]
    rows = [row | {"untrained": True} if row["category_id"] in control else row for row in rows]
    return saved.with_references({row["id"]: selectivity_answers.reference_of(row) for row in rows})


def with_episodes(saved: SavedAnswers, data: StrPath | None) -> SavedAnswers:
    """From `data`, or as a default build would make them. An id gives the config, split, seed and index."""
    counts: dict[tuple[str, str, int], int] = {}
    for key in saved.lines:
        match key.split("/"):
            case [config, split, seed, index] if seed.isdecimal() and index.isdecimal():
                source = config, split, int(seed)
                counts[source] = max(counts.get(source, 0), int(index) + 1)
    references = {
        row["id"]: routing_answers.reference_of(row, further=True)
        for source, count in counts.items()
        for row in _episodes(*source, count, data)
        if (line := saved.lines.get(row["id"]))
        if line.get("question") == question_hash(ask_episodes.shown_of(row, bool(line["extra_predictions"])))
    }
    if len(references) < len(saved.lines):
        raise InputError(
            f"{saved.path} {EARLIER}, and its episodes are not those of {data or 'a default build'}. "
            "Give the --data that `eval episodes` was given."
        )
    if data is None:
        say(f"{saved.path} is scored against the default solvers. If it was asked with --data, give that.")
    return saved.with_references(references)


def _episodes(config: str, split: str, seed: int, count: int, data: StrPath | None) -> Any:
    if data is None:
        return Split(config, split, seed).table(count).to_pylist()
    return load_episodes(config, split, data).with_format("arrow")[:count].to_pylist()
