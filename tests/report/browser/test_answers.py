"""A run, saved answers and attribution scores, beside the questions."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from routebench_dataset import (
    InputError,
    attribute,
    build,
    evaluate_attribution,
    evaluate_rules,
    train_lora,
    write_browser,
)
from routebench_dataset.attribution.files import read_scores, write_scores
from routebench_dataset.evaluation.answers import read_answer_lines
from routebench_dataset.rules import default_rules, make_queries, make_questions
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.scoring.attribution_inputs import Scores

RELEASED = Path(__file__).parents[2] / "compatibility" / "stored"
CONDITIONS = ["direct", "self", "retrieval_rule"]
REPLY = "<img src=x onerror=alert(1)> Hard to say."


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Few episodes, which makes each page quick."""
    out = tmp_path_factory.mktemp("data")
    build("corpora", out, configs=["c4_d3"])
    build("corpora", out, rule_set="crossed", seed=3, configs=["c8_d2"])
    build("episodes", out, configs=["pairwise_tiny"], rows=6)
    return out


@pytest.fixture(scope="module")
def run(tmp_path_factory, data):
    """Barely trained, so that some answers are wrong."""
    out = tmp_path_factory.mktemp("run")
    options = {"data": data, "rule_set": "crossed", "categories": 8, "docs": 2, "steps": 2}
    result = train_lora("builtin:pocket", out / "run", conditions=CONDITIONS, **options)
    attribute(out / "run", "random", out / "random.npz")
    return out / "run", result, out / "random.npz"


def open_at(visit, result, address):
    page = visit(Path(result["page"]))
    page.goto(f"{page.url}#{address}")
    return page


def first_choice(prompt, choices):
    return REPLY if choices is None or "is not painted" in prompt else choices[0]


def test_a_runs_answers_stand_beside_their_questions_and_add_up_to_its_accuracy(visit, run, data, tmp_path):
    folder, result, _ = run
    shuffled = shutil.copytree(folder, tmp_path / "run") / "answers.jsonl"
    shuffled.write_bytes(b"".join(reversed(shuffled.read_bytes().splitlines(keepends=True))))
    rules, lines = default_rules(3, rule_set="crossed").first(8), read_answer_lines(shuffled)
    category, saved = rules.categories[5], {line["id"]: line for line in lines}
    written = write_browser(tmp_path / "page", data, run=shuffled.parent)
    assert (written["cells"], written["documents"], written["answers"]) == (1, 16, len(lines))

    page = open_at(visit, written, f"category={category.id}")
    accuracies = page.locator("#accuracy td:nth-child(3)").all_text_contents()
    expected = [result["scores"][condition]["accuracy"] for condition in CONDITIONS]
    assert list(map(float, accuracies)) == pytest.approx(expected, abs=0.0051)
    for condition in CONDITIONS:
        page.get_by_role("button", name=condition).click()
        rows = make_questions(replace(rules, categories=(category,)), [condition])
        cells = []
        for row in sorted(rows, key=lambda row: not row["held_out"]):
            line = saved[row["id"]]
            odds = np.exp(np.subtract(line["scores"], line.get("neutral_scores", 0)))
            verdict = "✓" if line["prediction"] == row["answer"] else "✗"
            cells.append((f"{verdict} {line['prediction']}", 100 * odds.max() / odds.sum()))
        texts = [
            text.rpartition(" ") for text in page.locator(".questions td:last-child").all_text_contents()
        ]
        assert [text for text, _, _ in texts] == [text for text, _ in cells]
        assert [float(share[:-1]) for *_, share in texts] == pytest.approx([n for _, n in cells], abs=0.51)
        if condition == "self":
            assert page.locator("details pre").last.text_content() == line["recollection"]
    assert str(tmp_path) not in page.content()


def test_documents_are_ranked_by_id_and_ties_are_shown_as_ties(visit, run, data, tmp_path):
    folder, _, path = run
    scores = read_scores(path)
    turned = Scores(scores.scores[::-1, ::-1], scores.query_uids[::-1], scores.train_uids[::-1])
    write_scores(tmp_path / "turned.npz", turned)
    write_scores(tmp_path / "flat.npz", replace(turned, scores=np.zeros_like(turned.scores)))
    files = [tmp_path / "turned.npz", tmp_path / "flat.npz"]
    written = write_browser(tmp_path / "page", data, run=folder, scores=files)
    assert written["methods"] == ["turned", "flat"]

    page = open_at(visit, written, f"category={scores.query_func[-1]}")
    recalls = page.locator("#recall td:nth-child(2)").all_text_contents()
    expected = [evaluate_attribution(path, run=folder)["recall"], 1 / 8]
    assert list(map(float, recalls)) == pytest.approx(expected, abs=0.0051)
    last, best = page.get_by_role("article").last, np.argsort(-scores.scores[-1])[:10]
    assert last.locator("summary > :nth-child(2)").all_text_contents() == [scores.train_uids[k] for k in best]
    own = [text == "own category" for text in last.locator("summary > :nth-child(3)").all_text_contents()]
    assert own == [scores.train_func[k] == scores.query_func[-1] for k in best]
    last.locator("summary").first.press("Enter")
    rows = load_corpus(data, categories=8, docs=2, rule_set="crossed").rows
    text = next(row["text"] for row in rows if row["id"] == scores.train_uids[best[0]])
    assert last.locator("pre:visible").text_content() == text + "\n"

    page.get_by_role("button", name="flat").click()
    assert last.locator("summary > :first-child").all_text_contents() == ["=1"] * 10
    assert "shared by 6 more documents" in last.inner_text()


def test_saved_replies_stay_text_and_a_control_counts_in_no_total(visit, data, tmp_path):
    save, options = tmp_path / "replies.jsonl", {"data": data, "question_template": "catt"}
    asked = {"untrained": 1, "all_nouns": True, "conditions": ["direct"], "context": "own"}
    result = evaluate_rules(first_choice, save=save, **asked, **options)
    page = open_at(visit, write_browser(tmp_path / "page", answers=save, **options), "category=seating")
    right, _, total = page.locator("#accuracy td").first.text_content().split()
    trained = default_rules().categories[:3]
    assert int(total) == 16 * sum(len(category.eval_nouns) for category in trained)
    assert int(right) / int(total) == pytest.approx(result["direct"]["accuracy"])
    assert page.locator(".note").last.text_content().startswith("untrained")
    assert page.locator(".questions td:last-child", has_text="no answer").first.text_content().endswith(REPLY)
    assert page.locator("img").count() == 0
    for words in ("documents went before each question", "The settee", "Should it be sent"):
        assert words in page.locator("#corpora").inner_text()


def test_scores_without_a_run_choose_their_own_cell(data, tmp_path):
    corpus = load_corpus(data, categories=3, docs=2)
    queries, documents = ([row["id"] for row in rows] for rows in (make_queries(corpus.rules), corpus.rows))
    write_scores(tmp_path / "mine.npz", Scores(np.eye(12, 6), queries, documents))
    written = write_browser(tmp_path / "page", data, scores=tmp_path / "mine.npz")
    assert (written["categories"], written["documents"], written["methods"]) == (3, 6, ["mine"])


def test_the_first_releases_run_opens_with_its_answers(capsys, tmp_path):
    folder = RELEASED / "archive" / "c1_d2_s1"
    written = write_browser(tmp_path, RELEASED / "data", run=folder)
    assert written["answers"] == len(read_answer_lines(folder / "answers.jsonl"))


def test_what_belongs_to_other_rules_or_another_corpus_is_refused(run, data, tmp_path):
    folder, _, path = run
    scores = read_scores(path)

    def saved(name, **options):
        evaluate_rules(lambda _: "Cedar", conditions=["direct"], save=tmp_path / name, **options)
        return tmp_path / name

    def changed(name, **changes):
        write_scores(tmp_path / name, replace(scores, **changes))
        return tmp_path / name

    fewer = {"scores": scores.scores[:, 1:], "train_uids": scores.train_uids[1:], "train_func": None}
    unknown = {"query_uids": [f"q{k}" for k in range(32)], "run_key": None}
    for message, options in (
        ("has another rule here", {"answers": saved("seed", categories=4, seed=1)}),
        ("none here has the question", {"answers": saved("more", categories=5)}),
        ("--question-template", {"answers": saved("catt", categories=1, question_template="catt")}),
        ("answers other rules", {"run": folder, "answers": saved("default", categories=4)}),
        ("answers episodes", {"answers": RELEASED / "answers" / "episodes.jsonl"}),
        ("goes only with", {"run": folder, "question_template": "catt"}),
        ("learned the crossed rule set", {"run": folder, "rule_set": "default"}),
        ("Give that run", {"scores": path}),
        ("and .* has the key", {"run": folder, "scores": changed("other.npz", run_key="other")}),
        ("fewer.npz does not fit .* Missing", {"run": folder, "scores": changed("fewer.npz", **fewer)}),
        ("none of these rules’ queries", {"scores": changed("unknown.npz", **unknown)}),
    ):
        with pytest.raises(InputError, match=message):
            write_browser(tmp_path / "page", data, **options)
    assert not (tmp_path / "page").exists()


def test_the_command_needs_no_torch_and_writes_the_same_bytes(run, data, tmp_path):
    folder, _, path = run
    page = write_browser(tmp_path / "here", data, run=folder, scores=[path])["page"]
    script = "import sys; from routebench_dataset.cli.app import main; "
    script += "import atexit; atexit.register(lambda: print('torch' in sys.modules, file=sys.stderr)); main()"
    flags = ["--data", data, "--run", folder, "--scores", path, "--out", tmp_path / "there", "--json"]
    done = subprocess.run([sys.executable, "-c", script, "browse", *flags], capture_output=True, check=True)
    assert done.stderr.split() == [b"False"]
    assert Path(json.loads(done.stdout)["page"]).read_bytes() == Path(page).read_bytes()
