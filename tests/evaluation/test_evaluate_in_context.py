import json

import evaluate
import pytest

from routebench_dataset import InputError, build, evaluate_rules, metric_path
from routebench_dataset.release import load_split
from routebench_dataset.rules import default_rules, frame_bank, make_documents, make_questions
from tests.rules.samples import write_published
from tests.tiny import plain_score, tiny

RULES = default_rules().first(2)
DOCUMENTS = [row["text"] for row in make_documents(RULES, 2, frame_bank(RULES))]


def contexts_shown(**options):
    """Each different run of documents that a model is shown, in order."""
    shown = {}

    def record(prompt, choices):
        shown[tuple(prompt.split("\n\n")[:-1])] = None
        return [0.0] * len(choices) if choices else "A rule."

    settings = evaluate_rules(record, **{"categories": 2, "context_docs": 2} | options)["settings"]
    return [list(documents) for documents in shown], settings["context"]


def test_every_prompt_follows_the_training_documents_of_its_own_category_or_of_all():
    shown, settings = contexts_shown(context="own")
    assert shown == [DOCUMENTS[::2], DOCUMENTS[1::2]]
    assert settings == {
        "scope": "own",
        "docs": 2,
        "layout": "log8",
        "wording": "paraphrased",
        "rule_line": True,
    }
    assert contexts_shown(context="all")[0] == [DOCUMENTS]


def test_a_control_has_documents_of_its_own_and_changes_no_other():
    assert contexts_shown(context="all", categories=1, untrained=1)[0] == [DOCUMENTS[::2], DOCUMENTS[1::2]]


def test_the_layout_the_wording_and_the_seed_apply():
    expected = [row["text"] for row in make_documents(default_rules(4).first(2), 2, None, "rule_first", 4)]
    assert contexts_shown(context="all", layout="rule_first", wording="fixed", seed=4)[0] == [expected]


def test_without_the_rule_line_only_the_title_and_the_cases_are_left():
    (shown,), settings = contexts_shown(context="all", no_rule_line=True)
    assert shown == [text.rpartition("\nRule: ")[0] for text in DOCUMENTS]
    assert not settings["rule_line"]


def test_a_release_gives_its_own_documents(tmp_path):
    build("corpora", tmp_path, configs=["c2_d2"], layout="two_sided", seed=3)
    shown, settings = contexts_shown(context="all", data=tmp_path)
    assert shown == [list(load_split(tmp_path, "cedar-birch", "c2_d2", "train")["text"])]
    assert settings["layout"] == "two_sided"


def test_the_command_the_module_and_plain_scoring_agree(llama_folder, tmp_path, cli):
    saved = tmp_path / "answers.jsonl"
    flags = ("eval", "rules", llama_folder, "--categories", 2, "--condition", "cloze", "--save", saved)
    command = cli(*flags, "--context", "own", "--context-docs", 1, "--json").json()
    options = {"categories": 2, "conditions": ["cloze"], "context": "own", "context_docs": 1}
    assert evaluate.load(metric_path("selectivity")).compute(model=llama_folder, **options) == command

    row, line = make_questions(RULES, ["cloze"])[-1], json.loads(saved.read_text().splitlines()[-1])
    plain = [
        plain_score(*tiny("llama"), f"{DOCUMENTS[1]}\n\n{row['prompt']}", name) for name in row["choices"]
    ]
    assert line["scores"] == pytest.approx(plain, abs=2e-4)
    assert "1 of its own category's documents" in cli(*flags, "--context", "own", "--context-docs", 1).out
    assert "other documents" in cli(*flags).err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"context_docs": 3}, "context_docs has no effect"),
        ({"layout": "log8"}, "layout has no effect"),
        ({"wording": "fixed"}, "wording has no effect"),
        ({"no_rule_line": True}, "no_rule_line has no effect"),
        ({"context": "own", "wording": "fixed", "no_rule_line": True}, "no effect without one"),
        ({"context": "mine"}, "Unknown context"),
        ({"context": "own", "context_docs": 0}, "from 1 to 1,000"),
        ({"context": "own", "layout": "log"}, "Unknown layout"),
        ({"conditions": ["cloze"], "question_template": "{noun} {description}"}, "template has no effect"),
        ({"data": "anywhere", "seed": 0}, "has its own rules"),
    ],
)
def test_an_option_that_is_wrong_or_has_no_effect_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        evaluate_rules(str.upper, **options)


def test_a_seed_with_nothing_to_draw_is_refused(tmp_path):
    options = {"categories_file": write_published(tmp_path), "conditions": ["cloze"], "seed": 1}
    with pytest.raises(InputError, match="seed has no effect"):
        evaluate_rules(str.upper, **options)
    assert evaluate_rules(str.upper, context="own", **options)["cloze"]["questions"] == 16
