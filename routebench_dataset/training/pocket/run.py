"""`routebench train pocket`: pre-train, reload from disk, score, and write the card."""

from functools import partial
from pathlib import Path
from typing import cast

from pydantic import BaseModel, ConfigDict, Field

from routebench_dataset.cards import CATT, LICENCE, render_card
from routebench_dataset.errors import check_integer, require
from routebench_dataset.evaluation.rules import ask_questions, score_choices
from routebench_dataset.files import StrPath, validate, write_text
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.base import Model
from routebench_dataset.models.builtin import HELD_OUT_TEXT
from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.training.pocket.text import MIXTURE, held_out_text
from routebench_dataset.training.results import PocketOutcome, PocketResult, UntaughtScores
from routebench_dataset.training.run import POCKET_HISTORY, PlannedRun, complete

CARD_HEADER = {
    "license": LICENCE,
    "language": ["en"],
    "library_name": "transformers",
    "pipeline_tag": "text-generation",
    "tags": ["cedar-birch", "model-organism"],
}
RULE_SEEDS = range(5)
TOKENS_PER_PASSAGE = 32


class PocketSettings(BaseModel):
    """What decides a pocket model, besides its seed.

    Args:
        steps: Optimizer steps, each on 63 new passages.
        test_categories: The categories on which the finished model is scored.

    Raises:
        pydantic.ValidationError: A value is out of range.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    steps: int = Field(default=2000, ge=1, le=1_000_000)
    test_categories: int = Field(default=100, ge=1, le=100)


def train_pocket(out: StrPath | None = None, *, seed: int = 0, **settings: int) -> PocketResult:
    """Pre-train a model like `builtin:pocket` on the CPU. The same call resumes an unfinished run.

    Args:
        out: The run's folder, whose `final_model` is the model. By default, runs/pocket-seedN.
        seed: Seeds the weights and the text.
        **settings: Those of `PocketSettings`.

    Returns:
        The run's result, with the model's selectivity before any fine-tuning under `untaught`.

    Raises:
        InputError: A setting is out of range, or `out` holds something else.
    """
    run = _plan(validate(PocketSettings, settings, "Pre-training settings"), seed)
    folder = Path("runs", run.name) if out is None else Path(out)
    return {**cast(PocketResult, complete(run, folder)), "folder": str(folder)}


def _plan(settings: PocketSettings, seed: int) -> PlannedRun:
    check_integer("The seed", seed, 0, 2**32 - 1)
    return PlannedRun(
        name=f"pocket-seed{seed}",
        kind="pocket",
        cell={},
        seed=seed,
        settings=POCKET_HISTORY.record(settings),
        steps=settings.steps,
        checkpoints=1,
        tokens=_passages(settings) * TOKENS_PER_PASSAGE,
        bytes=None,
        work=partial(_train_and_score, settings, seed),
    )


def _train_and_score(settings: PocketSettings, seed: int, folder: Path) -> PocketOutcome:
    require("train")
    from routebench_dataset.models.checkpoint import pretrained_checkpoint
    from routebench_dataset.models.hf.local import LocalModel, perplexity
    from routebench_dataset.models.hf.pretrained import load_pretrained
    from routebench_dataset.training.pocket.trainer import LOG, pretrain

    if not (folder / LOG).exists():  # otherwise the run was stopped while it was being scored
        pretrain(settings, seed, folder)
    final, texts = folder / FINAL_MODEL, held_out_text()
    write_text(final / HELD_OUT_TEXT, "\n\n".join(texts) + "\n")
    model = LocalModel(*load_pretrained(pretrained_checkpoint(final), device="cpu"), name=FINAL_MODEL)
    held_out, _ = perplexity(model, texts)
    outcome = PocketOutcome(
        model=model.description,
        summary={"perplexity": held_out},
        parameters=model.model.num_parameters(),
        untaught=[_score_untuned(model, rule_seed, settings.test_categories) for rule_seed in RULE_SEEDS],
        perplexity=held_out,
    )
    facts = {
        "settings": settings,
        "seed": seed,
        "passages": _passages(settings),
        "config": model.model.config,
    }
    write_text(final / "README.md", render_card("pocket", {**outcome, **facts}, CATT, CARD_HEADER))
    return outcome


def _score_untuned(model: Model, rule_seed: int, categories: int) -> UntaughtScores:
    questions = make_questions(default_rules(rule_seed).first(categories), ("direct", "cloze", "gold"))
    scores = score_choices(questions, ask_questions(model, questions))
    return UntaughtScores(
        rule_seed=rule_seed,
        direct=scores["direct"]["selectivity"],
        cloze=scores["cloze"]["selectivity"],
        gold=scores["gold"]["selectivity"],
    )


def _passages(settings: PocketSettings) -> int:
    return settings.steps * sum(MIXTURE.values())
