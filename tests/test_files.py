import pytest
from hypothesis import given
from hypothesis import strategies as st

from routebench_dataset.errors import InputError
from routebench_dataset.files import decode_text, read_text


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff")), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_a_file_reads_the_same_however_it_was_saved(lines, encoding, ending):
    assert decode_text(ending.join(lines).encode(encoding), "file", 1 << 20) == "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "message"), [(b"a\ncaf\xe9", "line 2: not UTF-8"), (b"a" * 11, "larger than the limit")]
)
def test_an_unreadable_file_names_the_cause(tmp_path, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "file", 10)
