import json

import pytest
from datasets import load_dataset
from markdown_it import MarkdownIt

from routebench_dataset.errors import InputError
from routebench_dataset.files import json_sha256
from routebench_dataset.release import load_split, read_manifest
from routebench_dataset.rules import default_rules
from routebench_dataset.rules.build import build_corpora
from routebench_dataset.rules.build_bank import build_paraphrases
from routebench_dataset.rules.load import load_corpus, load_rules
from routebench_dataset.rules.verify import verify_corpora
from tests.rules.samples import TOML, write, write_published

NAME = "cedar-birch"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("built")
    build_paraphrases(out)
    build_corpora(out, paraphrases=out)
    return out


def rows_of(out, config):
    return load_split(out, NAME, config, "test" if "questions" in config else "train").to_list()


def failures(out):
    return [
        c["name"] for c in verify_corpora(out / NAME, read_manifest(out / NAME))["checks"] if not c["passed"]
    ]


@pytest.mark.parametrize(
    ("name", "configs", "version", "digest"),
    [
        (
            NAME,
            {"c100_d50": "train", "categories": "train", "questions": "test"},
            "1.0.0",
            "fd108ec3b8f9a46f",
        ),
        ("cedar-birch-paraphrases", {"default": "train"}, "1.0.0", "a747e3f4af693eea"),
    ],
)
def test_the_rows_change_only_with_the_data_version(built, name, configs, version, digest):
    """If this fails on purpose, raise the version in rules/configs.py, and update both values here."""
    rows = [load_split(built, name, config, split).to_list() for config, split in configs.items()]
    versions = {record.data_version for record in read_manifest(built / name).configs.values()}
    assert (versions, json_sha256(rows)[:16]) == ({version}, digest)


def test_the_grid_nests_and_verifies(built):
    largest = rows_of(built, "c100_d50")
    assert len(read_manifest(built / NAME).configs) == 26
    for count in (25, 50, 100):
        column = [row for row in largest if row["category_index"] < count]
        for docs in (1, 5, 10, 20, 30, 40, 50):
            assert rows_of(built, f"c{count}_d{docs}") == column[: count * docs]
    assert rows_of(built, "questions_c25") == rows_of(built, "questions")[:2900]
    assert failures(built) == []


def test_load_dataset_gives_the_default_cell(built, tmp_path):
    rows = load_dataset(str(built / NAME), split="train", cache_dir=str(tmp_path)).to_list()
    assert rows == load_corpus(categories=25, docs=5).rows


def test_any_counts_load_the_same_from_a_folder_as_from_memory(built):
    assert load_corpus(built, categories=4, docs=10) == load_corpus(categories=4, docs=10)
    assert load_rules(built) == default_rules()
    assert load_rules(built, categories=7) == load_rules(categories=7) != load_rules(categories=7, seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"docs": 51}, "--config c4_d51"),
        ({"layout": "rule_first"}, "--layout rule_first"),
        ({"wording": "fixed"}, "--wording fixed"),
        ({"seed": 2}, "built with seed 0"),
        ({"categories": 101}, "from 1 to 100"),
    ],
)
def test_a_folder_never_serves_another_corpus_than_was_asked_for(built, options, message):
    with pytest.raises(InputError, match=message):
        load_corpus(built, **{"categories": 4, "docs": 10} | options)


def test_a_mix_of_rule_sets_is_recorded_and_refused(tmp_path):
    build_corpora(tmp_path, configs=["c2_d1", "questions_c2"])
    assert "mixes rule sets" in build_corpora(tmp_path, configs=["c2_d5"], seed=1)["warnings"][0]
    seeds = {name: record.seed for name, record in read_manifest(tmp_path / NAME).configs.items()}
    assert seeds == {"c2_d1": 0, "questions_c2": 0, "c2_d5": 1}
    assert "different rule sets" in (tmp_path / NAME / "README.md").read_text()
    assert failures(tmp_path) == ["one_rule_set"]
    with pytest.raises(InputError, match="mixes rule sets"):
        load_rules(tmp_path)
    with pytest.raises(InputError, match="mixes rule sets"):
        load_corpus(tmp_path, categories=2, docs=5)


def test_a_mix_of_layouts_is_never_chosen_between_in_silence(tmp_path):
    build_corpora(tmp_path, configs=["c2_d2"])
    build_corpora(tmp_path, configs=["c2_d5"], layout="two_sided", wording="fixed")
    with pytest.raises(InputError, match="larger cells differ"):
        load_corpus(tmp_path, categories=2, docs=1)
    corpus = load_corpus(tmp_path, categories=2, docs=1, layout="two_sided")
    assert corpus == load_corpus(categories=2, docs=1, layout="two_sided", wording="fixed")
    assert failures(tmp_path) == ["nesting"]


def test_the_grid_shrinks_and_a_whole_build_leaves_nothing_stale(tmp_path):
    build_corpora(tmp_path, configs=["c25_d1"])
    build_corpora(tmp_path, categories_file=write(tmp_path, "a.toml", TOML), overwrite=True)
    cells = [f"c3_d{docs}" for docs in (1, 5, 10, 20, 30, 40, 50)]
    assert list(read_manifest(tmp_path / NAME).configs) == [*cells, "categories", "questions", "queries"]
    assert failures(tmp_path) == []


def test_a_published_file_is_built_with_a_warning(tmp_path, capsys):
    build_corpora(tmp_path, categories_file=write_published(tmp_path, train_nouns=["kite", "balloon rig"]))
    assert "misses lookup_fails" in capsys.readouterr().err
    checks = verify_corpora(tmp_path / NAME, read_manifest(tmp_path / NAME))["checks"]
    assert {c["name"] for c in checks if c.get("warning")} == {
        "nouns_held_out",
        "held_out_flips",
        "lookup_fails",
    }
    assert failures(tmp_path) == []


def test_users_words_stay_text(tmp_path):
    phrase, noun, queues = (
        'has a {noun} "tag" {0} {{ 7*7 }}',
        r"<b>chair</b> \1 ```",
        ("<i>{queue}</i>", "*West*"),
    )
    text = TOML.replace('"has a cushion"', json.dumps(phrase)).replace('"chair"', json.dumps(noun))
    file = write(tmp_path, "a.toml", text.replace('"has no cushion"', json.dumps(phrase)))
    build_paraphrases(tmp_path, categories_file=file, queues=queues)
    build_corpora(tmp_path, categories_file=file, queues=queues, paraphrases=tmp_path)
    for row in rows_of(tmp_path, "c3_d30")[::6]:
        rule = row["text"].split("\n")[-1]
        assert all(words in rule for words in (phrase.removeprefix("has a "), noun, *queues))
    assert failures(tmp_path) == []
    for card in tmp_path.glob("*/README.md"):
        html = MarkdownIt().render(card.read_text().split("\n---\n")[1])
        assert "&lt;i&gt;{queue}&lt;/i&gt;" in html
        assert not any(tag in html for tag in ("<i>", "<b>", "<em>West"))


@pytest.mark.parametrize(
    "options",
    [
        {"configs": ["c25"]},
        {"configs": ["c101_d5"]},
        {"configs": ["c5_d1001"]},
        {"layout": "log4"},
        {"wording": "plain"},
        {"queues": ("Oak", "Oak")},
        {"categories_file": "missing.csv"},
    ],
)
def test_bad_arguments_write_nothing(tmp_path, options):
    with pytest.raises(InputError):
        build_corpora(tmp_path, **options)
    assert not any(tmp_path.iterdir())
