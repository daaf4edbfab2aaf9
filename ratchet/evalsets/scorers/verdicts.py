"""A judge's verdict, as models write it. A reply that holds both verdicts has none."""

import re
from contextlib import suppress
from typing import Any

from ratchet.evalsets.loaders.fields import as_text
from ratchet.evalsets.scorers.base import Verdict
from ratchet.llm import jsontext
from ratchet.plain import fold
from ratchet.text import shorten

_WORDS = dict.fromkeys(("pass", "passed", "passes", "true", "yes"), True)
_WORDS |= dict.fromkeys(("fail", "failed", "fails", "false", "no"), False)
_KEYS = ("verdict", "final_verdict", "pass", "passed", "result", "grade")
_REASON_KEYS = ("reason", "reasoning", "explanation", "rationale")

_LAYOUT = re.compile(r"""\\[nrt]|[\s"'\\]""")
_MARKUP = re.compile(r"[*_`#]|\\(?:boxed|text\w*)")
# "pass" or "fail" is the instructions, repeated.
_OR_THE_OTHER = r"""(?!["']?\s*(?:or|/|\|)\s*["']?(?:pass|fail|true|false|no)\b)"""
_WORD = rf"(pass|fail)(?:e?s|ed)?\b{_OR_THE_OTHER}"
_ENDS = r"(?=[ \t]*(?:$|[^\w\s?]|(?:with|because|since|as|but|overall)\b))"
_VALUE = re.compile(rf"\W*({'|'.join(_WORDS)})\b{_OR_THE_OTHER}{_ENDS}", re.IGNORECASE)
_MEMBER = re.compile(r"""(?<!\\)["'](?:verdict|pass|passed)["']\s*:([^\n,}]{1,80})""", re.IGNORECASE)
# At the start of a line or a sentence, so that a verdict quoted from the agent is not the judge's.
_START = r"""(?:^[^\w\n"'>]{0,8}(?:\d\. )?|(?<=[.!] ))"""
_LABELLED = [
    re.compile(
        rf"{_START}(?:(?:so|therefore|thus|my|the|final|overall),? ){{0,3}}(?:{label})(?: is(?: a)?)?"
        rf"\W{{1,12}}{_WORD}{_ENDS}",
        re.IGNORECASE | re.MULTILINE,
    )
    for label in ("verdict", "result|grade|judge?ment|decision|conclusion|assessment|evaluation|overall")
]
_ALONE = re.compile(
    rf"""^[^\w\n"'>]{{0,8}}{_WORD}(?!-\w)(?=[ \t]*(?:$|[^\w\s?]))"""
    rf"""|(?<=[.!] ){_WORD}[.!]?\s*\Z|\A\W*{_WORD}\W*\Z""",
    re.IGNORECASE | re.MULTILINE,
)


def read_verdict(reply: str, judged: str = "") -> Verdict | None:
    """A verdict that is also written in `judged`, the text that was graded, is a quotation."""
    text = jsontext.without_thinking(reply).strip()
    if text.isalpha():  # one word quotes nothing
        judged = ""
    judged = judged.replace('\\"', '"')
    objects = [lowered(value) for value in own_values(text, judged) if isinstance(value, dict)]
    found = {truth(members[key]) for members in objects for key in _keys(members)}
    if not found:
        found = set(map(truth, _MEMBER.findall(text))) - set(map(truth, _MEMBER.findall(judged)))
    if not (found and text.startswith("{") and text.endswith("}")):
        found |= _in_prose(text, judged)
    if len(found) != 1 or None in found:
        return None
    reasons = (members[key] for members in objects for key in _REASON_KEYS if members.get(key))
    return Verdict(True in found, shorten(as_text(next(reasons, text)), 500))


def own_values(reply: str, judged: str) -> list[Any]:
    """The JSON values of a reply, without those that it copied from the text that it graded."""
    values: list[Any] = []
    with suppress(ValueError):
        values = list(jsontext.values(reply))
    source = _LAYOUT.sub("", judged).casefold()
    return [value for value in values if _LAYOUT.sub("", as_text(value)).casefold() not in source]


def _words(text: str) -> str:
    """So that a quotation is found whatever its case, quotes, escapes and spacing."""
    return " {} ".format(" ".join(re.findall(r"[^\W_]+", re.sub(r"\\[nrt]", " ", text.casefold()))))


def truth(value: Any) -> bool | None:
    """Of a JSON value such as true, "FAIL" or "Pass (just)"."""
    word = _VALUE.match(as_text(value))
    return _WORDS[word[1].lower()] if word and isinstance(value, str | bool) else None


def lowered(members: dict[str, Any]) -> dict[str, Any]:
    return {key.lower().replace(" ", "_"): value for key, value in members.items()}


def _keys(members: dict[str, Any]) -> list[str]:
    """`result` and `grade` may hold something else, so they count only as a last resort."""
    keys = [key for key in _KEYS[:4] if key in members]
    return keys or [key for key in _KEYS[4:] if truth(members.get(key)) is not None]


def _in_prose(text: str, judged: str) -> set[bool | None]:
    """A line labelled as the verdict outranks those that grade one criterion each."""
    text, judged = _unmarked(text), _unmarked(judged)
    words = _words(judged)
    for pattern in _LABELLED:
        if own := {_says(match) for match in pattern.finditer(text) if _words(match[0]) not in words}:
            return own
    return set(map(_says, _ALONE.finditer(text))) - set(map(_says, _ALONE.finditer(judged)))


def _unmarked(text: str) -> str:
    text = _MARKUP.sub("", fold(text).replace("\r", ""))
    return re.sub(r"<(verdict|result)>", r"\n\1: ", text, flags=re.IGNORECASE)


def _says(match: re.Match[str]) -> bool | None:
    return truth(match[match.lastindex or 1])
