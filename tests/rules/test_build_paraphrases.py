import shutil

import pytest

from routebench_dataset import push
from routebench_dataset.errors import InputError
from routebench_dataset.release import load_split, read_manifest
from routebench_dataset.rules.build import build_corpora
from routebench_dataset.rules.build_bank import build_paraphrases
from routebench_dataset.rules.load import load_corpus
from routebench_dataset.rules.verify import verify_corpora, verify_paraphrases
from tests.rules.loopback import serve_api
from tests.rules.samples import TOML, write

NAME = "cedar-birch-paraphrases"
PAID = {"writer": "anthropic", "categories": 1}


@pytest.fixture
def api(monkeypatch, tmp_path):
    with serve_api(monkeypatch, tmp_path) as api:
        yield api


def test_the_default_bank_says_what_it_is(tmp_path):
    build_paraphrases(tmp_path, categories=2)
    rows = load_split(tmp_path, NAME, "default", "train").to_list()
    assert len(rows) == 60
    assert {row["source"] for row in rows} == {"model-written frames filled in by code"}
    assert not any("cold_read" in row["checks"] for row in rows)
    assert "not API output" in (tmp_path / NAME / "README.md").read_text()


def test_a_paid_bank_goes_into_a_corpus(api, tmp_path):
    result = build_paraphrases(tmp_path, model="some-model", **PAID)
    assert (result["calls"], result["input_tokens"], result["output_tokens"]) == (31, 310, 93)
    rows = load_split(tmp_path, NAME, "default", "train").to_list()
    assert {row["source"] for row in rows} == {"Anthropic API: some-model-dated"}

    assert "add --paraphrases" in build_corpora(tmp_path, configs=["c1_d2"])["warnings"][0]
    assert build_corpora(tmp_path, configs=["c1_d2"], paraphrases=tmp_path, overwrite=True)["warnings"] == []
    for document, row in zip(load_corpus(tmp_path, categories=1, docs=2).rows, rows, strict=False):
        assert document["paraphrase_id"] == row["id"]
        assert document["text"].endswith(row["text"].replace("{noun}", document["noun"]))
    for name, verify in ((NAME, verify_paraphrases), ("cedar-birch", verify_corpora)):
        assert all(
            check["passed"] for check in verify(tmp_path / name, read_manifest(tmp_path / name))["checks"]
        )


def test_a_bank_on_the_hub_is_found_by_owner_repo_or_tag(api, hub, tmp_path):
    def statement(source, **options):
        build_corpora(tmp_path / "out", configs=["c1_d1"], paraphrases=source, overwrite=True, **options)
        [document] = load_corpus(tmp_path / "out", categories=1, docs=1).rows
        return document["text"].rpartition("Rule: ")[2].replace(document["noun"], "{noun}")

    texts = {}
    for tag, options in (("v1", {"categories": 1}), ("v2", PAID)):
        build_paraphrases(tmp_path, overwrite=True, **options)
        texts[tag] = load_split(tmp_path, NAME, "default", "train")[0]["text"]
        push(tmp_path / NAME, f"org/{NAME}", tag=tag)
    assert statement(f"org/{NAME}@v1") == texts["v1"] != texts["v2"]
    assert statement("org") == statement(f"org/{NAME}") == texts["v2"]
    with pytest.raises(InputError, match="written for the queues"):
        statement("org", queues=("North", "South"))
    for source in ("org/other", f"org/{NAME}@v3"):
        with pytest.raises(InputError, match="the Hub gave no"):
            statement(source)


def test_a_paid_bank_is_extended_but_never_replaced(api, tmp_path):
    build_paraphrases(tmp_path, **PAID)
    assert build_paraphrases(tmp_path, **PAID | {"categories": 2})["calls"] == 31
    before = read_manifest(tmp_path / NAME)
    both = PAID | {"categories": 2}
    for options in ({}, PAID, both | {"queues": ("North", "South")}, both | {"model": "another"}):
        with pytest.raises(InputError, match="paid for"):
            build_paraphrases(tmp_path, **options)
    shutil.rmtree(tmp_path / f"{NAME}-journal")
    with pytest.raises(InputError, match="paid for"):
        build_paraphrases(tmp_path, **both)
    assert (read_manifest(tmp_path / NAME), len(api.calls)) == (before, 62)


def test_a_dry_run_needs_no_key_and_writes_nothing(api, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    result = build_paraphrases(tmp_path / "out", writer="anthropic", dry_run=True)
    assert (result["calls"], result["calls_at_most"]) == (3100, 15500)
    assert result["input_tokens"] > result["output_tokens"] > 0
    assert build_paraphrases(tmp_path / "out", dry_run=True)["calls"] == 0
    assert not (tmp_path / "out").exists()
    assert not api.counts


@pytest.mark.parametrize("options", [{"writer": "other"}, {"rounds": 0}, {"concurrency": 0}, {"seed": -1}])
def test_bad_arguments(tmp_path, options):
    with pytest.raises(InputError):
        build_paraphrases(tmp_path, **options)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TOML.replace('when = "has no cushion"', 'when = "has a cushion"'), {}, "other rules: seating"),
        (TOML.replace("is wobbly", "is steady"), {}, "other rules: seating"),
        (TOML, {"queues": ("North", "South")}, "queues Cedar and Birch"),
        (TOML.replace('"cups"', '"vessels"'), {}, "no statements for vessels"),
        (TOML.replace('"tumbler"', '"other"'), {}, "held-out noun 'other'"),
        (TOML, {"wording": "fixed"}, "not both"),
    ],
    ids=range(6),
)
def test_a_bank_for_other_rules_is_refused(tmp_path, text, options, message):
    build_paraphrases(tmp_path, categories_file=write(tmp_path, "a.toml", TOML))
    with pytest.raises(InputError, match=message):
        build_corpora(
            tmp_path, categories_file=write(tmp_path, "b.toml", text), paraphrases=tmp_path, **options
        )
    assert not (tmp_path / "cedar-birch").exists()
