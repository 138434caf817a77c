import json
import random

import pytest
from hypothesis import example, given, seed
from hypothesis import strategies as st

from routebench_dataset.errors import InputError
from routebench_dataset.files import decode_text, is_ours, json_text, read_text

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
    ("content", "message"),
    [(random.Random(0).randbytes(400), "Save the file as UTF-8"), (b"a" * 401, "larger than the limit")],
    ids=["binary", "large"],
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
