"""An answer without what only dresses it: Markdown emphasis, full-width forms, a script's own punctuation."""

import re
import unicodedata

from ratchet.text import normalize

# A marker inside a word is not emphasis: 2*3*4, snake_case_name.
_EMPHASIS = re.compile(
    r"(?<![0-9A-Za-z*_`])(\*{1,3}|_{1,3}|`)(?![\s*`])([^\n]{1,500}?)(?<!\s)\1(?![0-9A-Za-z])"
)
_BOLD = re.compile(r"(?<![0-9A-Za-z*])\*\*(?![\s*])([^\n]{1,500}?)\*\*")
_PUNCTUATION = {
    mark: plain
    for plain, marks in {
        ".": "。｡।۔։።",
        ",": "、､،",
        ";": "؛",
        "?": "؟",
        "'": "‘’‚",
        '"': "“”„«»「」『』",
        "-": "‐‑‒–—−",
        "": "¡¿\u00ad\u200b\u200e\u200f\ufeff",
    }.items()
    for mark in marks
}
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_SPACED_MARK = re.compile(r"(?<!\d) (?=[,:;!?])|(?<=\d) (?=[!?])|(?<=\D[,:;!?]) |(?<=[,:;!?]) (?!\d)")
_CLOSING = re.compile(r"(?<=[^.])\.$|(?<=[^\d!])!$")  # 5! is not 5
_PADDED = re.compile(r"(-?\d+)\.0|(\d{4}-\d\d-\d\d)[T ]00:00:00(?:\.0+)?(?:Z|\+00:00)?")
_QUOTED = re.compile(r'" ?([^"]+?) ?"')


def without_emphasis(text: str) -> str:
    return _EMPHASIS.sub(r"\2", _BOLD.sub(r"\1", text))


def fold(text: str) -> str:
    """Full-width forms, digits and punctuation as ASCII. Unlike NFKC, it keeps 10² apart from 102."""
    return unicodedata.normalize("NFC", _NOT_ASCII.sub(lambda match: _folded(match[0]), text))


def _folded(character: str) -> str:
    if character in _PUNCTUATION:
        return _PUNCTUATION[character]
    if character.isdecimal():
        return str(int(character))
    is_sized = unicodedata.decomposition(character).startswith(("<wide>", "<narrow>"))
    return unicodedata.normalize("NFKC", character) if is_sized else character


def comparable(text: str) -> str:
    """Folded, in one case, and with no space around commas and colons, which scripts space differently."""
    return _SPACED_MARK.sub("", normalize(fold(text)))


def contains(answer: str, part: str) -> bool:
    forms = [comparable(form) for form in (answer, without_emphasis(answer))]
    if any(comparable(part) in form for form in forms):
        return True
    whole = rf"(?<![\d.]){re.escape(unpadded(part))}(?!\d|[.,]\d)"
    return unpadded(part) != part and any(re.search(whole, form) for form in forms)


def unpadded(text: str) -> str:
    """12 for 12.0, and a date without its midnight. pandas and spreadsheets add these to a column."""
    padded = _PADDED.fullmatch(text)
    return padded[1] or padded[2] if padded else text


def bare(text: str) -> str:
    """A whole answer, also without the quotes around it and its closing full stop."""
    text = _CLOSING.sub("", comparable(text)).rstrip()
    quoted = _QUOTED.fullmatch(text)
    return _CLOSING.sub("", quoted[1]) if quoted else text


def same(answer: str, wanted: str) -> bool:
    """Underscores in `wanted` are its own, as in `__init__`."""
    wanted_forms = {
        bare(wanted),
        bare(unpadded(wanted)),
        bare(wanted if "_" in wanted else without_emphasis(wanted)),
    }
    return not wanted_forms.isdisjoint({bare(answer), bare(without_emphasis(answer))})
