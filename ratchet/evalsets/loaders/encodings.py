"""Turns the bytes of a text file into text, and refuses to guess where a guess could be wrong."""

import codecs
import re
import unicodedata

from ratchet.errors import RatchetError
from ratchet.evalsets.loaders.rows import Source

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_LETTERS = "àáâãäåæçèéêëíîïñóôõöøùúûüßœÀÁÂÄÅÆÇÈÉÍÑÓÖØÚÜ"
_SIGNS = "€£°©®«»‘’“”–—…•\xa0"
# Text in other code pages, read as Windows-1252, has other characters or longer runs of these.
_NOT_WESTERN = re.compile(
    f"[^\x00-\x7f{_LETTERS}{_SIGNS}¿¡]|[{_LETTERS}]{{3}}|[ÂÃâ][{_SIGNS}¿¡]|\\w[£¿¡]\\w|[a-z][À-Þ]"
)
_FENCED = re.compile(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", re.DOTALL)


def decode(data: bytes, source: Source) -> str:
    """The text with plain newlines and composed accents, and without a code fence around it."""
    text = unicodedata.normalize("NFC", _decode(data, source).lstrip("\ufeff"))
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    fenced = _FENCED.fullmatch(text)
    return fenced[1] + fenced[2] if fenced else text


def _decode(data: bytes, source: Source) -> str:
    marked = next((name for mark, name in _MARKS.items() if data.startswith(mark)), None)
    declared = marked or source.config.encoding or {0: "utf-16-be", 1: "utf-16-le"}.get(data.find(0, 0, 2))
    try:
        return data.decode(declared or "utf-8")
    except LookupError:
        raise RatchetError(
            f"{source.name}: {declared!r} is not an encoding. Use one such as cp1252."
        ) from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        place = f"{source.name}, line {line}"
        western = data.decode("cp1252", "replace")
        if declared or _NOT_WESTERN.search(western):
            raise RatchetError(
                f"{place} is not {declared or 'UTF-8'} text. Save the file as UTF-8, "
                "or set the suite's `encoding` (cp1252, cp1251, shift_jis, ...)."
            ) from None
        sample = " ".join(western[max(0, error.start - 10) : error.start + 10].split())
        source.warn(
            "encoding",
            f"{place} is not UTF-8, so the file was read as Windows-1252: {sample!r}. "
            "If that looks wrong, set the suite's `encoding`.",
        )
        return western
