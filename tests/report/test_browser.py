import csv
from pathlib import Path

import pytest
from huggingface_hub import SpaceCard

from routebench_dataset.data.load_episodes import load_episodes
from routebench_dataset.data.load_rules import load_corpus
from routebench_dataset.errors import InputError
from routebench_dataset.release import check_files, load_split, read_manifest
from routebench_dataset.workflows.build_corpora import build_corpora
from routebench_dataset.workflows.write_browser import write_browser

MARKUP = "has a 😀 </script><img src=x onerror=alert(1)> <!--"


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    return Path(write_browser(tmp_path_factory.mktemp("browser"))["page"])


def test_the_folder_is_a_static_space(full):
    manifest = read_manifest(full.parent)
    assert (manifest.kind, set(manifest.files)) == ("space", {"index.html", "README.md"})
    assert all(check["passed"] for check in check_files(full.parent, manifest))
    assert SpaceCard.load(full.with_name("README.md")).data.sdk == "static"


def test_a_cell_opens_by_keyboard_and_shows_its_own_documents(visit, full):
    page, corpus = visit(full), load_corpus(categories=25, docs=5)
    counts = [f"{c * d:,}" for c in (25, 50, 100) for d in (1, 5, 10, 20, 30, 40, 50)]
    assert page.locator("#grid button").all_text_contents() == counts
    for key in ("Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    page.get_by_text("25 categories and 125 documents.").wait_for()
    page.locator("summary").nth(3).press("Enter")
    opened, category = page.locator("details[open]"), corpus.rules.categories[3]
    opened.get_by_text("5 paraphrases").wait_for()

    documents = [row for row in corpus.rows if row["category_id"] == category.id]
    assert opened.locator("pre").all_text_contents() == [row["text"] + "\n" for row in documents]
    outcomes = [row["text"][start:end] for row in documents for start, end in row["outcome_spans"]]
    assert opened.locator("pre mark").all_text_contents() == outcomes
    assert ", ".join(category.eval_nouns) in opened.inner_text()
    assert opened.locator("table").first.locator("td").all_text_contents() == [
        text
        for case in category.eval_assignments
        for text in (*category.phrases(case), corpus.rules.queues[category.queue(case)])
    ]


def test_the_search_finds_documents_and_held_out_nouns(visit, full):
    page, category = visit(full), load_corpus(categories=100, docs=1).rules.categories[70]
    page.get_by_role("searchbox").fill(f"{category.id}-d49".upper())
    assert page.get_by_role("status").text_content() == "Found in 1 category and 1 document."
    page.get_by_role("searchbox").fill(category.eval_nouns[0])
    assert category.id in page.locator("summary b").all_text_contents()
    page.get_by_role("searchbox").fill(".*")
    assert page.locator("summary").count() == 0


def test_the_second_tab_has_an_episode_of_each_regime(visit, full):
    page, rows = visit(full), load_episodes("pairwise_tiny", "test", limit=6).to_list()
    page.get_by_role("tab").first.press("ArrowRight")
    assert not page.locator("#grid").is_visible()
    for row, article in zip(rows, page.get_by_role("article").all(), strict=True):
        assert article.locator("pre").text_content() == row["prompt"] + row["completion"]
        answers = article.locator("td:nth-child(2)").all_text_contents()
        assert list(map(float, answers)) == pytest.approx(list(row["solver_predictions"].values()), abs=5e-4)


def test_a_users_build_stays_text_and_cells_that_do_not_nest_stay_apart(visit, tmp_path):
    with (tmp_path / "own.csv").open("w", encoding="utf-8", newline="") as file:
        header = ["id", "train_nouns", "eval_nouns", *(f"property_{k}" for k in range(1, 5))]
        row = ["cups", "cup,mug", "beaker,goblet", "is wet", "has a lid", "is painted", MARKUP]
        csv.writer(file, delimiter=";").writerows([header, row])
    build_corpora(tmp_path, categories_file=tmp_path / "own.csv", configs=["c1_d3"])
    build_corpora(tmp_path, categories_file=tmp_path / "own.csv", configs=["c1_d2"], layout="two_sided")
    page = visit(Path(write_browser(tmp_path / "page", tmp_path)["page"]))
    page.get_by_text("do not all nest").wait_for()
    page.click("button[value=c1_d2]")
    page.get_by_text("1 category and 2 documents.").wait_for()
    page.click("summary")
    page.get_by_text("2 paraphrases").wait_for()
    texts = load_split(tmp_path, "cedar-birch", "c1_d2", "train")["text"]
    assert page.locator("details pre").all_text_contents() == [text + "\n" for text in texts]
    assert MARKUP in texts[0]
    assert page.locator("img").count() == 0
    assert (page.locator("details pre mark").count(), page.locator("mark.open-book").count()) == (8, 6)
    assert str(tmp_path) not in page.content()


def test_bad_input_writes_nothing(tmp_path):
    with pytest.raises(InputError, match="routebench build"):
        write_browser(tmp_path / "page", tmp_path)
    with pytest.raises(InputError, match="Unknown config"):
        write_browser(tmp_path / "page", config="shots")
    assert list(tmp_path.iterdir()) == []


def test_a_phone_shows_each_case_with_its_outcome(visit, full):
    page = visit(full)
    page.locator("summary").first.click()
    outcome = page.locator("details[open] td mark").first.bounding_box()
    assert outcome["x"] + outcome["width"] <= 390
