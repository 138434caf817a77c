import gzip
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, seed
from hypothesis import strategies as st

from routebench_dataset.errors import InputError
from routebench_dataset.files import (
    atomic_write,
    decode_text,
    is_ours,
    json_text,
    parse_toml,
    read_config,
    read_json,
    read_text,
    read_toml,
)
from routebench_dataset.formats import Format
from routebench_dataset.training.lora.texts import read_corpus, read_texts

ANY_CHARACTER = st.characters(codec="utf-8", exclude_characters="\r\n\ufeff")
ACCENTED = st.sampled_from("abc ,ÉéèüñçßØ€’×−±σ")


def decoded(raw):
    return decode_text(raw, "file", 1 << 20)


@seed(0)
@given(
    st.lists(st.text(ANY_CHARACTER), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_file_reads_the_same_however_it_was_saved(lines, encoding, ending):
    assert decoded(ending.join(lines).encode(encoding)) == "\n".join(lines)


@seed(0)
@given(st.text(ACCENTED, max_size=8) | st.text(ANY_CHARACTER))
@example("deÉc")  # detection alone takes this for Windows-1252,
@example("×")  # this for UTF-16,
@example("# coding: cp1252 é")  # and this at its word
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decoded(text.encode()) == text
    assert json.loads(decoded(json_text({"name": text}).encode())) == {"name": text}


@pytest.mark.parametrize(
    ("raw", "text", "said"),
    [
        ("a café\r\n€9".encode("cp1252"), "a café\n€9", "as windows-1252, with words such as 'café'"),
        ("a café\rb".encode("mac_roman"), "a café\nb", "as macroman, with words such as 'café'"),
        ("a krzesło".encode("cp1250"), "a krzes³o", "as windows-1252, with words such as 'krzes³o'"),
        ("a stool".encode("utf-16"), "a stool", "as utf-16. "),
    ],
)
def test_any_encoding_but_utf8_is_named(raw, text, said, capsys):
    assert decoded(text.encode("utf-8-sig")) == text
    assert not capsys.readouterr().err
    assert decoded(raw) == text
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "texts", "said"),
    [
        ("One.\r\nTwo. \r\nThree.\r\n\r\n", ["One.", "Two.", "Three."], "3 documents, one a line"),
        ("One.\nMore.\n\nTwo.\n", ["One.\nMore.", "Two."], "2 documents, between blank lines"),
    ],
)
def test_a_text_corpus_has_a_document_in_each_paragraph_or_line(tmp_path, content, texts, said, capsys):
    (tmp_path / "corpus.txt").write_bytes(content.encode())
    assert [document["text"] for document in read_corpus(tmp_path / "corpus.txt")] == texts
    assert said in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (random.Random(0).randbytes(400), "Save the file as UTF-8"),
        ("café".encode("utf-16")[:-1], "Save the file as UTF-8"),
        ("café".encode("utf-16-le"), "Save the file as UTF-8"),
        (b"a" * 401, "larger than the limit"),
    ],
    ids=["binary", "cut UTF-16", "UTF-16 without a mark", "large"],
)
def test_an_unreadable_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "file", 400)


def test_a_folder_is_free_or_ours_or_refused(tmp_path):
    folder = tmp_path / "out"
    assert not is_ours(folder, "run.json", "a run")
    folder.mkdir()
    (folder / ".run.json.0123.tmp").touch()
    assert not is_ours(folder, "run.json", "a run")
    (folder / ".hidden").touch()
    assert not is_ours(folder, "run.json", "a run", leftovers=".*")
    for taken in (folder, folder / ".hidden"):
        with pytest.raises(InputError, match="not a run of ours"):
            is_ours(taken, "run.json", "a run")
    (folder / "run.json").touch()
    assert is_ours(folder, "run.json", "a run")


def test_a_failed_write_changes_nothing_and_leaves_nothing(tmp_path):
    def fail(path, make):
        with atomic_write(path) as draft:
            make(draft)
            raise KeyboardInterrupt

    (tmp_path / "file").write_text("old")
    for name, make in (("file", Path.touch), ("folder", Path.mkdir)):
        with pytest.raises(KeyboardInterrupt):
            fail(tmp_path / name, make)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


def test_a_folder_appears_whole_without_what_a_killed_writer_left(tmp_path):
    (tmp_path / "draft").mkdir()
    (tmp_path / "draft" / "half").touch()
    with atomic_write(tmp_path / "model", tmp_path / "draft") as draft:
        draft.mkdir()
        (draft / "weights").touch()
        assert not (tmp_path / "model").exists()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "weights"]


DEEP = "[" * 50_000 + "]" * 50_000
DEEP_SETTINGS = {
    "lists": f"a = {DEEP}",
    "fewer lists": "a = " + "[" * 100 + "]" * 100,
    "tables": "a = " + "{a = " * 50_000 + "1" + "}" * 50_000,
    "key": "a." * 400_000 + "a = 1",
    "header": "[" + '"a" . ' * 100_000 + "a]",
}


@pytest.mark.parametrize("nested", DEEP_SETTINGS)
def test_deeply_nested_settings_are_refused(tmp_path, nested):
    (tmp_path / "deep.toml").write_text(DEEP_SETTINGS[nested])
    with pytest.raises(InputError, match="nested too deeply"):
        read_toml(tmp_path / "deep.toml")


def test_many_dots_are_not_taken_for_nesting():
    text = f"a.b.c = [{'0.5, ' * 200}]\nd = '{'It ends. ' * 200}'  # {'.' * 200}"
    assert parse_toml(text) == {"a": {"b": {"c": [0.5] * 200}}, "d": "It ends. " * 200}


@pytest.mark.parametrize("read", [read_config, read_texts, lambda path: read_json(path, Format.RUN)])
@pytest.mark.parametrize("value", [DEEP, "1" * 5000], ids=["deep", "long number"])
def test_json_that_python_cannot_parse_names_its_file(tmp_path, read, value):
    (tmp_path / "odd.jsonl").write_text(f'{{"text": {value}}}')
    with pytest.raises(InputError, match=r"odd\.jsonl"):
        read(tmp_path / "odd.jsonl")


@pytest.mark.parametrize("column", ["text", "id"])
def test_half_an_emoji_in_a_corpus_names_its_row(tmp_path, column):
    file, whole = tmp_path / "corpus.jsonl", {"text": "A \U0001f600.", "unread": "\ud83d"}
    file.write_text(json.dumps(whole))
    assert read_texts(file) == [{"id": "0", "text": whole["text"]}]
    file.write_text(json.dumps(whole) + "\n" + json.dumps({"text": "A cup.", column: "A \ud83d."}))
    with pytest.raises(InputError, match=r"row 2: '\\ud83d' is half"):
        read_texts(file)


def test_a_packed_corpus_that_is_damaged_inside_names_its_file(tmp_path):
    half = pa.array(["\ud83d".encode(errors="surrogatepass")]).view(pa.string())
    pq.write_table(pa.table({"text": half}), tmp_path / "corpus.parquet")
    (tmp_path / "corpus.jsonl.gz").write_bytes(gzip.compress(b"{}")[:10] + b"\xff" * 20)
    for file in tmp_path.iterdir():
        with pytest.raises(InputError, match=f"Cannot read .*{file.name}"):
            read_texts(file)
