"""Numbers as models write them: beside any script, in LaTeX, as fractions, and with any separators."""

import re
import unicodedata
from decimal import Decimal
from fractions import Fraction
from typing import NamedTuple

from ratchet.plain import without_emphasis

_SIGNS = str.maketrans("−–‒﹣－．٫٬％／＄’\u00a0\u2009\u202f", "-----..,%/$'   ")
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
_SCALES |= {"lakh": 10**5, "crore": 10**7}
_CJK_SCALES = {"千": 10**3, "万": 10**4, "萬": 10**4, "만": 10**4, "亿": 10**8, "億": 10**8, "억": 10**8}
_CJK_PART = re.compile(r"([\d.]+)(\D*)")
_CJK_NUMBER = re.compile(  # 千米 is a kilometre, not a thousand
    rf"(?<![\d.,])(?:\d{{1,4}}(?:\.\d{{1,8}})?[{''.join(_CJK_SCALES)}]{{1,2}}(?![米克瓦])){{1,4}}\d{{0,4}}"
)
_SYMBOLIC = "\ue000"  # stands for a root or a multiple of pi, whose digits are not its value

# LaTeX and typography, rewritten in order into what _NUMBER reads.
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\{([,.])\}", r"\1"),
        (r"\\!|\\left|\\right", ""),
        (r"\\[,;: ]|(?<=\d)~(?=\d{3})", " "),
        (r"\\([$%])", r"\1"),
        (r"\\(?:text|math)[a-z]*\{([^{}]*)\}", r"\1"),
        (r"\^\{([-+]?\d+)\}", r"^\1"),
        (r"(?<=\d) ?(?:\\times|\\cdot|[×x*·]) ?10\^([-+]?\d{1,3})(?!\d)", r"e\1"),
        (r"(?<=\d) ?\\[dt]?frac", r" \\frac"),
        (r"\\[dt]?frac ?\{ ?([-\d.,]+) ?\} ?\{ ?([\d.,]+) ?\}", r"\1/\2"),
        (r"\\[dt]?frac ?(\d) ?(\d)", r"\1/\2"),
        (r"(?:\\sqrt|√) ?[{(]?[\d.]+[})]?(?:/\d+)?|(?<=\d) ?(?:\\pi\b|π)(?:/\d+)?", _SYMBOLIC),
        (r"\\[dt]?frac(?:\{(?:[^{}]|\{[^{}]*\})*\}){2}", _SYMBOLIC),
        (r"_\{?\d+\}?|(?<=[A-Za-z}])\^[-+]?\d+", ""),  # x_1, cm^2
        (r"(?<=\d)⁄", "/"),
        (r"([$€£¥₹][\d.,]+)[kK]\b", r"\1 thousand"),  # without a currency, these letters may be units
        (r"([$€£¥₹][\d.,]+)[mM]\b", r"\1 million"),
        (r"([$€£¥₹][\d.,]+)[bB]\b|(?<=\d) ?bn\b", r"\1 billion"),
    )
]
_IN_WORD = r"0-9A-Za-zÀ-ÖØ-öø-ɏ"
_NUMBER = re.compile(
    rf"""
    (?:(?<![{_IN_WORD})%-])(?P<minus>-)[$€£¥₹]?)?
    (?<![{_IN_WORD}])(?<!\d\.)
    (?:
        (?:(?P<whole>\d{{1,9}})[ ](?=\d{{1,3}}/))?
        (?<!/)(?P<top>\d{{1,30}}(?:\.\d{{1,30}})?)[ ]?/[ ]?
        (?P<bottom>[1-9]\d{{0,2}}(?:,\d{{3}})+|[1-9]\d{{0,30}})
        (?![\d/]|\.\d)
      | (?P<base>\d{{1,9}})\^(?P<power>-?\d{{1,2}})(?!\d)
      | (?P<digits>
            [1-9]\d{{0,2}}(?:[ ']\d{{3}})+(?!\d)(?:[.,]\d+)?
          | [1-9]\d{{0,2}}(?:,\d{{2}})*(?:,\d{{3}})+(?!\d)(?:\.\d+)?
          | [1-9]\d{{0,2}}(?:\.\d{{3}})+(?!\d)(?:,\d+)?
          | (?<!\d,)\d+,\d+(?![\d]|[.,]\d)
          | \d+(?:\.\d+)?
          | (?<![\w.])\.\d+
        )
        (?P<exponent>[eE][-+]?\d{{1,3}}(?!\d))?
    )
    (?:[ ]?(?P<percent>%|percent\b)|[ ](?P<scale>(?i:{"|".join(_SCALES)}))s?\b)?
    | {_SYMBOLIC}
    """,
    re.VERBOSE,
)
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_BOXED = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")
_GSM8K = re.compile(r"#### *([-$]*[\d.][\d.,/ ]*)\s*\Z")
_STATED = re.compile(r"(?:\banswer(?: is\b| ?:)|答案[是为為:：]|答えは)[:\s]*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.!?](?:\s|$)|[\n。]")
_ASIDE = re.compile(r"\((?=[^()]*[^\W\d])[^()]*\)")
_CITATION = re.compile(r"\[\d{1,2}\]")
_SECOND_THOUGHT = re.compile(r"\b(?:wait|actually|correction|but|however|instead)\b", re.IGNORECASE)


class Reading(NamedTuple):
    """A number found in a text, and how it was understood."""

    written: str
    value: Fraction
    percent: bool = False
    assumed: str = ""  # set if it could be read another way

    def distance(self, other: "Reading") -> Fraction:
        """75% is both 75 and 0.75, unless the other is a percentage too."""
        values = [self.value]
        if self.percent != other.percent:
            values.append(self.value / 100 if self.percent else self.value * 100)
        return min(abs(value - other.value) for value in values)

    def __str__(self) -> str:
        if re.fullmatch(r"-?\d+(\.\d+)?%?", self.written) and not self.assumed:
            return self.written
        exact = Decimal(self.value.numerator) / self.value.denominator
        value = f"{exact:.15g}{'%' if self.percent else ''}"
        return f'"{self.written}", read as {value}' + (f" ({self.assumed})" if self.assumed else "")


def final_number(text: str, decimal: str = ".") -> Reading | None:
    """The number that a reply gives as its answer: the one it marks as such, or else its last.

    `decimal` settles the one form that both conventions write, such as 1.234 or 1,234.
    """
    text = without_emphasis(text)
    text = _marked(text) or _stated(text) or text
    found = _numbers(_CITATION.sub("", text)) or _numbers(text)
    return _read(found[-1], decimal) if found else None


def only_number(text: str, decimal: str = ".", *, alone: bool = False) -> Reading | None:
    """The number of a text that holds just one, or marks one as GSM8K and MATH do.

    With `alone`, there may be a currency sign beside it, but no words.
    """
    found = _numbers(_marked(text) or text)
    if len(found) != 1 or (alone and re.search(r"\w", found[0].string.replace(found[0][0], ""))):
        return None
    return _read(found[0], decimal)


def _marked(text: str) -> str | None:
    marked: list[str] = _GSM8K.findall(text) or _BOXED.findall(text)
    return marked[-1] if marked else None


def _stated(text: str) -> str | None:
    """The sentence after the last "Answer:", if it has one number and is not taken back."""
    *before, rest = _STATED.split(text)
    if not before or _SECOND_THOUGHT.search(rest):
        return None
    sentence = _ASIDE.sub("", _SENTENCE_END.split(rest, maxsplit=1)[0])
    is_list_item = re.match(r"1[.)] \S", rest)
    return sentence if len(_numbers(sentence)) == 1 and not is_list_item else None


def _numbers(text: str) -> list[re.Match[str]]:
    text = re.sub(r"(?<=[０-９])，(?=[０-９]{3})", ",", text).translate(_SIGNS)
    text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = re.sub(r"⁻?[⁰¹²³⁴-⁹]+", lambda power: "^" + power[0].translate(_SUPERSCRIPTS), text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub(r"[¼-¾⅐-⅞]", lambda part: unicodedata.normalize("NFKC", part[0]), text)
    text = _CJK_NUMBER.sub(_cjk_sum, text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return list(_NUMBER.finditer(text))


def _cjk_sum(match: re.Match[str]) -> str:
    """1万2000 is 12000, and 3千万 is 30000000."""
    total = Decimal(0)
    for digits, scales in _CJK_PART.findall(match[0]):
        part = Decimal(digits)
        for scale in scales:
            part *= _CJK_SCALES[scale]
        total += part
    return f"{total.normalize():f}"


def _read(match: re.Match[str], decimal: str) -> Reading | None:
    if _SYMBOLIC in match[0] or len(match[0]) > 400:
        return None
    assumed = ""
    if match["top"]:
        value = int(match["whole"] or 0) + Fraction(match["top"]) / int(match["bottom"].replace(",", ""))
    elif match["base"]:
        value = Fraction(match["base"]) ** int(match["power"]) if int(match["base"]) else Fraction(0)
    else:
        digits, assumed = _ungrouped(match["digits"], decimal)
        value = Fraction(digits + (match["exponent"] or ""))
    value *= _SCALES.get((match["scale"] or "").lower(), 1)
    return Reading(match[0], -value if match["minus"] else value, bool(match["percent"]), assumed)


def _ungrouped(digits: str, decimal: str) -> tuple[str, str]:
    """The digits as Python writes them, and what had to be assumed."""
    marks = re.findall(r"[.,]", digits)
    assumed = "the space groups thousands" if " " in digits else ""
    if _EITHER_MARK.fullmatch(digits):
        mark = decimal
        name = "point" if "." in digits else "comma"
        assumed = f"the {name} {'marks decimals' if mark in digits else 'groups thousands'}"
    elif marks and marks.count(marks[-1]) == 1:
        mark = marks[-1]
    else:
        return re.sub(r"\D", "", digits), assumed
    return re.sub(rf"[^\d{mark}]", "", digits).replace(",", "."), assumed
