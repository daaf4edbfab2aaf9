import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ratchet import files
from ratchet.gating.file_changes import read_exact, write_exact

TEXT = "Grüße from the café: it costs €5.\nBye\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
def test_text_is_read_and_written_back_in_its_encoding(tmp_path, encoding):
    path, saved = tmp_path / "p.md", TEXT.replace("\n", "\r\n")
    path.write_bytes(saved.encode(encoding))
    assert files.read_text(tmp_path, "p.md") == TEXT
    write_exact(path, read_exact(path) + "Déjà vu")
    assert path.read_bytes() == (saved + "Déjà vu").encode(encoding)
    write_exact(path, read_exact(path) + " 你好")
    assert files.read_text(tmp_path, "p.md") == TEXT + "Déjà vu 你好"


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\ufeff")))
@example("input\n°\n")
@example("# coding: cp1252\né")
def test_valid_utf8_is_never_taken_for_something_else(text):
    assert files.decode(text.encode(), "a") == text


@pytest.mark.parametrize(
    ("word", "encoding"), [("Привет, где заказ", "cp1251"), ("注文はどこですか", "shift_jis")]
)
def test_other_encodings_are_refused(word, encoding):
    with pytest.raises(files.NotText, match=r"a\.csv, line 2 is not UTF-8"):
        files.decode(f"input\n{word}\n".encode(encoding), "a.csv")


def test_a_few_odd_bytes_in_a_long_file_are_noticed():
    data = ("plain words\n" * 5000 + "Привет" + "\nplain words" * 5000).encode("cp1251")
    with pytest.raises(files.NotText, match="line 5001"):
        files.decode(data, "a.csv")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_needs_its_mark_or_its_name(encoding):
    assert files.decode(f"\ufeff{TEXT}".encode(encoding), "a") == TEXT
    assert files.decode(TEXT.encode(encoding), "a", encoding) == TEXT
    with pytest.raises(files.NotText):
        files.decode(TEXT.encode(encoding), "a")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_block_that_is_not_ascii_decides_for_a_stream(encoding):
    blocks = [b"plain\n", TEXT.encode(encoding), b"plain\r", b"\n", "é".encode(encoding)]
    assert "".join(files.decode_blocks(blocks, "a")) == f"plain\n{TEXT}plain\né"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    files.write(tmp_path / "a", b"old")
    with pytest.raises(ZeroDivisionError), files.replacing(tmp_path / "a") as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("a", b"old")]


def test_a_write_keeps_links_and_permissions(tmp_path):
    (tmp_path / "a").touch(0o600)
    (tmp_path / "link").symlink_to("a")
    files.write(tmp_path / "link", b"new")
    assert (tmp_path / "a").read_bytes() == b"new" and (tmp_path / "a").stat().st_mode & 0o777 == 0o600
