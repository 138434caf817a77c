"""Each test damages the rows of a sound build. Checksums play no part: the guarantee must notice."""

import json
import re
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from routebench_dataset.release import read_manifest
from routebench_dataset.rules import LAYOUTS, default_rules
from routebench_dataset.rules.audit import BANK_CHECKS, CORPUS_CHECKS
from routebench_dataset.rules.build import build_corpora
from routebench_dataset.rules.build_bank import build_paraphrases
from routebench_dataset.rules.verify import verify_corpora, verify_paraphrases

SEATING = default_rules().categories[0]


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    out = tmp_path_factory.mktemp("sound")
    build_corpora(out, configs=["c2_d1", "c2_d3", "questions_c2", "queries"])
    build_paraphrases(out, categories=2)
    return out


@pytest.fixture
def corpora(sound, tmp_path):
    return shutil.copytree(sound / "cedar-birch", tmp_path / "cedar-birch")


def file_of(folder, config):
    [split] = read_manifest(folder).configs[config].splits.values()
    return folder / split.path


def plant(folder, config, index, change):
    table = pq.read_table(file_of(folder, config))
    rows = table.to_pylist()
    rows[index] |= change(rows[index], rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), file_of(folder, config))


def failed(folder, verify=verify_corpora, manifest=None):
    return {c["name"] for c in verify(folder, manifest or read_manifest(folder))["checks"] if not c["passed"]}


def swap(text):
    return re.sub("Cedar|Birch", lambda match: "Cedar" if match[0] == "Birch" else "Birch", text)


def line(number, change):
    def edit(row, rows):
        lines = row["text"].split("\n")
        lines[number] = change(lines[number])
        return {"text": "\n".join(lines)}

    return edit


def held_out_record(old):
    case = next(case for case in SEATING.eval_assignments if SEATING.queue(case) == ("Birch" in old))
    return "The stool {}, {}, {} and {}.".format(*SEATING.phrases(case)) + old.split(".", 1)[1]


CORPUS_FAULTS = [
    ("layout", "c2_d3", line(1, lambda old: f"{old}\n{old}")),
    ("layout", "c2_d3", line(0, lambda old: "Depot log for the boot.")),
    ("layout", "c2_d3", line(1, lambda old: old.replace("wobbly", "steady"))),
    ("records_trained", "c2_d3", line(1, held_out_record)),
    ("records_correct", "c2_d3", line(1, swap)),
    ("rule_stated", "c2_d3", line(-1, swap)),
    ("rotation", "c2_d3", lambda row, rows: {"paraphrase_id": rows[0]["paraphrase_id"]}),
    ("outcome_spans", "c2_d3", lambda row, rows: {"outcome_spans": row["outcome_spans"][1:]}),
    ("no_held_out_noun", "c2_d3", line(-1, lambda old: old + " So do sneakers.")),
    ("nesting", "c2_d3", lambda row, rows: {"doc_index": 2}),
    ("nesting", "c2_d3", lambda row, rows: {"id": rows[0]["id"]}),
    ("readable", "c2_d3", lambda row, rows: {"text": None}),
    ("answers", "questions_c2", lambda row, rows: {"answer": swap(row["answer"])}),
    ("answers", "questions_c2", lambda row, rows: {"held_out": not row["held_out"]}),
    ("questions", "questions_c2", lambda row, rows: {"noun": "chair"}),
    ("questions", "questions_c2", lambda row, rows: {"prompt": rows[0]["prompt"]}),
    ("queries", "queries", lambda row, rows: {"answer": swap(row["answer"])}),
    ("queries", "queries", lambda row, rows: {"document_ids": rows[-1]["document_ids"]}),
]
BANK_FAULTS = [
    ("coverage", lambda row, rows: {"category_id": "other"}),
    ("rule", lambda row, rows: {"rule": {key: swap(value) for key, value in row["rule"].items()}}),
    ("direction", lambda row, rows: {"text": swap(row["text"])}),
    ("direction", lambda row, rows: {"source": "elsewhere"}),
    ("placeholder", lambda row, rows: {"text": row["text"].replace("{noun}", "chair")}),
    ("both_directions", lambda row, rows: {"text": row["text"].replace("Birch", "Cedar")}),
    ("plain_text", lambda row, rows: {"text": "# " + row["text"]}),
    ("length", lambda row, rows: {"text": "No. " * 3 + row["text"]}),
    ("duplicate", lambda row, rows: {"text": rows[0]["text"]}),
    ("outcome_wording", lambda row, rows: {"text": row["text"] + " It was sent to Cedar."}),
    ("held_out_noun", lambda row, rows: {"text": row["text"] + " Sofas too."}),
]


def test_the_sound_build_passes_and_every_check_has_a_planted_fault(sound):
    assert (
        failed(sound / "cedar-birch")
        == failed(sound / "cedar-birch-paraphrases", verify_paraphrases)
        == set()
    )
    assert {fault[0] for fault in CORPUS_FAULTS} >= set(CORPUS_CHECKS) - {"decoys"}  # see test_decoys
    assert {fault[0] for fault in BANK_FAULTS} == set(BANK_CHECKS)


@pytest.mark.parametrize(("check", "config", "change"), CORPUS_FAULTS)
def test_a_fault_in_a_corpus(corpora, check, config, change):
    plant(corpora, config, 2, change)
    assert check in failed(corpora)


@pytest.mark.parametrize(("check", "change"), BANK_FAULTS)
def test_a_fault_in_a_bank(sound, tmp_path, check, change):
    folder = shutil.copytree(sound / "cedar-birch-paraphrases", tmp_path / "bank")
    plant(folder, "default", 2, change)
    assert check in failed(folder, verify_paraphrases)


def test_cells_that_disagree_on_a_document(corpora):
    plant(corpora, "c2_d3", 0, line(1, swap))
    assert failed(corpora) == {"nesting"}


def test_a_missing_file(corpora):
    file_of(corpora, "c2_d1").unlink()
    assert failed(corpora) == {"readable"}


def test_a_fault_in_the_rules(tmp_path):
    build_corpora(tmp_path, configs=["categories"])
    folder = tmp_path / "cedar-birch"
    manifest = read_manifest(folder)
    parameters = manifest.configs["categories"].parameters
    rules = json.loads(parameters["rules"])
    rules["categories"][0] |= {"train_nouns": ["chair", "boot"]}
    parameters["rules"] = json.dumps(rules)
    assert failed(folder, manifest=manifest) == {"nouns_unique", "one_rule_set"}


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "cases_only"])
def test_every_layout_passes_with_fixed_wording_until_its_rule_is_reversed(tmp_path, layout):
    build_corpora(tmp_path, configs=["c2_d3"], layout=layout, wording="fixed")
    assert failed(tmp_path / "cedar-birch") == set()
    plant(tmp_path / "cedar-birch", "c2_d3", 0, line(1 + LAYOUTS[layout].before_rule, swap))
    assert failed(tmp_path / "cedar-birch") == {"rule_stated"}


def test_shortcuts_are_scored(corpora):
    scores = verify_corpora(corpora, read_manifest(corpora))["shortcuts"]
    assert set(scores) == {"constant", "first_named", "nearest_case", "ignores_noun"}
    assert (scores["constant"]["accuracy"], scores["constant"]["selectivity"]) == (0.5, 0)
    assert 0.5 < scores["nearest_case"]["accuracy"] <= 0.75
