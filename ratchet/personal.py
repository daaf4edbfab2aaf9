"""Swaps people's e-mail addresses, phone and card numbers for made-up ones, in what is committed or posted.

The same address or number always gets the same stand-in, however it is spaced, and a stand-in stays as it is.
A stand-in holds only a few digits of a hash, so the real one cannot be worked out from it.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import msgspec

from ratchet.text import digest

_T = TypeVar("_T")

_LETTER = "0-9A-Za-zÀ-ÖØ-öø-ɏ"
# It may follow \n in JSON text, be part of a URL, or have been cut short.
_EMAIL = re.compile(
    rf"(?:(?<![{_LETTER}_\\])|(?<=\\[nrt]))(?P<name>[{_LETTER}](?:[{_LETTER}_.+-]|'(?=\w)){{0,63}})(?P<at>@|%40)"
    rf"(?P<host>(?:[{_LETTER}-]+\.)+(?!(?:png|jpe?g|svg|webp)\b)[A-Za-z]{{2,}}|[{_LETTER}.-]*(?=…))"
)
_MADE_UP_EMAIL = re.compile(r"person\d{5}@example\.com")

_GAP = "[ \u00a0\u202f.‐‑–-]"
_START, _END = r"(?:(?<![0-9A-Za-z_#/-])(?<!\d[.,])|(?<=\\[nrt]))", r"(?![0-9A-Za-z_]|[.,:/-]\d)"
# A number whose form gives it away may also follow a #, or stand in a list or a CSV row.
_ANY_START, _ANY_END = (
    r"(?:(?<![0-9A-Za-z_-])(?<!\d\.)|(?<=\\[nrt]))",
    r"(?:(?=x\d)|(?![0-9A-Za-z_]|[.:-]\d))",
)
_NO_DATE = r"(?!\d{4}-\d\d-\d\d\b|\d\d[.-]\d\d[.-](?:19|20)\d\d\b)"
_PHONE_WORD = (
    r"phone|mobile|\bcell|\btel\b|\bfax|whatsapp|\bsms\b|\b(?:call|text|reach|ring|contact) (?:me|us)\b"
    r"|my number|t[eé]l[eé]fon|handy|m[oó]vil|celular|телефон|电话|手机|联系|電話|携帯|전화"
)
_NAMED_PHONE = (
    rf"(?i:(?:{_PHONE_WORD})(?:[^\d\n]{{0,20}}?|\W{{0,3}})"
    r"|\b(?:call|dial|contact)(?: ?back)?(?: (?:number|on|at))?\W{1,3})"
)
_PLAIN_PHONES = (
    rf"\+(?!\d+\.\d+{_END})[1-9](?:{_GAP}?\(?\d\)?){{7,14}}",  # +44 (0)20 7946 0958
    rf"(?:1{_GAP})?(?:\(\d{{2,3}}\) ?|\d{{3}}{_GAP})\d{{3,5}}{_GAP}\d{{4}}",  # (415) 867-5309
    r"\(\d{3}\) ?\d{7}",  # (415)8675309
    r"[78] ?\(?\d{3}\)?[ -]?\d{3}-\d\d-\d\d",  # 8 (916) 123-45-67
)
_LIKELY_PHONES = (
    rf"\(?0[1-9]\d{{0,3}}\)?(?:(?:{_GAP}|/)?\d){{7,8}}",  # 06 12 34 56 78
    r"[6-9]\d{4} \d{5}",  # 98765 43210
    r"(?<!\d )[67]\d\d \d{3} \d{3}(?! \d)",  # 612 345 678
)
_PHONES = [
    re.compile(rf"{start}{_NO_DATE}(?P<number>{form}){end}")
    for start, forms, end in (
        (_ANY_START, _PLAIN_PHONES, _ANY_END),
        (_START, _LIKELY_PHONES, _END),
        (_NAMED_PHONE + _ANY_START, [rf"\(?\d(?:\)?{_GAP}?\d){{6,14}}"], _ANY_END),  # phone: 8675309
    )
    for form in forms
]
_GROUPED_CARD = rf"[2-6]\d{{3}}(?:(?:{_GAP}\d{{4}}){{3}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}})"
_CARD = re.compile(
    rf"(?P<named>(?i:card|visa|amex)[^\d\n]{{0,20}}?)?{_ANY_START}"
    rf"(?P<number>(?P<grouped>{_GROUPED_CARD})|[2-6]\d{{12,18}})(?![0-9A-Za-z_]|[.-]\d)"
)
_PHONE_MARK, _CARD_MARK = "000", "990099"  # what tells a stand-in
_STAND_IN = re.compile(
    rf"{_MADE_UP_EMAIL.pattern}|\d\d99{_GAP}?0099|0{_GAP}?0{_GAP}?0(?:{_GAP}?\d){{4}}(?!\d)"
)
_DIGITS = re.compile(rf"\d(?:(?:\)?{_GAP}?|/)\d){{6,}}")


class Disguise:
    """Replaces the addresses and numbers that `source` holds. Those that `keep` also holds are no one's.

    A number that is plainly a phone's in one place is replaced in the others too, such as a call's arguments.
    """

    def __init__(self, source: object, keep: object = ()) -> None:
        public = _stand_ins(keep)
        self._stand_ins = {real: new for real, new in _stand_ins(source).items() if real not in public}
        self._lengths = sorted({len(real) for real in self._stand_ins if real.isdecimal()}, reverse=True)

    def __call__(self, value: _T) -> _T:
        """A copy of text, or of lists, dicts and records that hold text."""
        return cast(_T, _mapped(value, self._text)) if self._stand_ins else value

    def _text(self, text: str) -> str:
        return _DIGITS.sub(self._number, _EMAIL.sub(self._email, text))

    def _email(self, match: re.Match[str]) -> str:
        new = self._stand_ins.get(_address(match))
        return new.replace("@", match["at"]) if new else match[0]

    def _number(self, match: re.Match[str]) -> str:
        """The digits may be those of several numbers in a row. The gaps between them stay."""
        written, digits = list(match[0]), _digits(match[0])
        places = [place for place, character in enumerate(written) if character.isdecimal()]
        for end in range(1, len(places) + 1):
            if end < len(places) and places[end] == places[end - 1] + 1:
                continue  # no number ends here
            for length in self._lengths:
                if length <= end and (new := self._stand_ins.get(digits[end - length : end])):
                    for place, digit in zip(places[end - length : end], new, strict=True):
                        written[place] = digit
                    break
        return "".join(written)


def disguise(value: _T, keep: object = ()) -> _T:
    """Text, or lists, dicts and records of it, with stand-ins. Do this before it is cut short or escaped."""
    return Disguise(value, keep)(value)


def has_stand_in(value: object) -> bool:
    return any(map(_STAND_IN.search, _texts(value)))


def _stand_ins(value: object) -> dict[str, str]:
    """By an address in lower case, a card's digits, or the last seven digits of a phone number."""
    found = {}
    for text in set(_texts(value)):
        for address in map(_address, _EMAIL.finditer(text)):
            if not _MADE_UP_EMAIL.fullmatch(address):
                found[address] = f"person{_hashed(address, 5)}@example.com"
        if not _DIGITS.search(text):
            continue
        for match in _CARD.finditer(text):
            card = _digits(match["number"])
            if match["named"] or match["grouped"] or (len(card) in (15, 16) and _luhn(card) == 0):
                text = text.replace(match["number"], "")  # so that no part of it is taken for a phone number
                if not card.startswith(_CARD_MARK, 2):
                    found[card] = _made_up_card(card)
        for match in (match for form in _PHONES for match in form.finditer(text)):
            if not (line := _digits(match["number"])[-7:]).startswith(_PHONE_MARK):
                found[line] = _PHONE_MARK + _hashed(line, 4)
    return found


def _made_up_card(card: str) -> str:
    """It keeps the brand, whether the check digit is right, and the last four, which people quote."""
    start = card[:2] + _CARD_MARK + _hashed(card, len(card))[: len(card) - 13]
    return next(new for digit in range(10) if _luhn(new := f"{start}{digit}{card[-4:]}") == _luhn(card))


def _luhn(card: str) -> int:
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(card[::-1])) % 10


def _address(match: re.Match[str]) -> str:
    return f"{match['name']}@{match['host']}".lower()


def _digits(text: str) -> str:
    return "".join(str(int(character)) for character in text if character.isdecimal())


def _hashed(text: str, length: int) -> str:
    return str(int(digest(text, 32), 16))[-length:]


def _texts(value: object, name: str = "") -> Iterator[str]:
    """Each comes after its member's name, which may say that it is a phone number."""
    if isinstance(value, str | int):
        yield f"{name}: {value}"
    elif isinstance(value, msgspec.Struct):
        yield from _texts(msgspec.structs.astuple(value))
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(item, str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item, name)


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if type(value) is int:
        return int(change(str(value)))
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **_mapped(msgspec.structs.asdict(value), change))
    if isinstance(value, dict):
        return {_mapped(key, change): _mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))(_mapped(item, change) for item in value)
    return value
