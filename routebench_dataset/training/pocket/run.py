"""One pre-training run from end to end: train, reload from disk, score, and write the card."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

from routebench_dataset import __version__
from routebench_dataset.citation import CATT, with_citation
from routebench_dataset.episodes.draw import check_whole
from routebench_dataset.errors import require
from routebench_dataset.evaluation.ask_rules import ask_questions, score_choices
from routebench_dataset.files import write_text
from routebench_dataset.formats import FINAL_MODEL
from routebench_dataset.models.base import Model
from routebench_dataset.models.pocket import HELD_OUT_TEXT
from routebench_dataset.results.pocket import PocketOutcome, UntaughtScores
from routebench_dataset.rules import default_rules, make_questions
from routebench_dataset.templating import render_template
from routebench_dataset.training.keys import POCKET_HISTORY
from routebench_dataset.training.pocket.settings import PocketSettings
from routebench_dataset.training.pocket.text import MIXTURE, held_out_text
from routebench_dataset.training.run import PlannedRun

CARD = Path(__file__).with_name("card.md.jinja")
RULE_SEEDS = range(5)
TOKENS_PER_PASSAGE = 32


def pocket_run(settings: PocketSettings, seed: int) -> PlannedRun:
    check_whole("The seed", seed, 0, 2**32 - 1)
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
        work=partial(_work, settings, seed),
    )


def _work(settings: PocketSettings, seed: int, folder: Path) -> PocketOutcome:
    require("train")
    from routebench_dataset.models.checkpoint import pretrained_checkpoint
    from routebench_dataset.models.hf.local import LocalModel
    from routebench_dataset.models.hf.perplexity import perplexity
    from routebench_dataset.models.hf.pretrained import load_pretrained
    from routebench_dataset.training.pocket.train import LOG, pretrain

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
        untaught=[_untaught(model, rule_seed, settings.test_categories) for rule_seed in RULE_SEEDS],
        perplexity=held_out,
    )
    versions = {"routebench-dataset": __version__} | {
        name: version(name) for name in ("torch", "transformers")
    }
    facts = {
        "settings": settings,
        "seed": seed,
        "passages": _passages(settings),
        "config": model.model.config,
    }
    card = render_template(CARD, {**outcome, **facts, "versions": versions})
    write_text(final / "README.md", with_citation(card, CATT))
    return outcome


def _untaught(model: Model, rule_seed: int, categories: int) -> UntaughtScores:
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
