"""Prompts as they were sent, with a date or a name filled in, and how to edit all of them at once.

A form is the text that such prompts share. Each blank in it is one private-use character, so that a form is
a plain string.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import NamedTuple

_FIRST_BLANK = 0x10F000
_BLANK = re.compile("[\U0010f000-\U0010fffd]")
_PLACEHOLDER = re.compile(r"\{\{\s*\w[\w.|() ]*\}\}|\$?\{\w[\w.()]*(?::[^{}\"\n]*)?\}")
_NUMBERED = re.compile(r"\{value_(\d+)\}")
_LETTER = r"[^\W\u0e00-\u0eff\u3040-\u9fff]"  # scripts without spaces go by the character
_WORD = re.compile(rf"{_LETTER}+(?:[-/:.@'’]{_LETTER}+)*|\w")
_TOKEN = re.compile(rf"{_PLACEHOLDER.pattern}|{_WORD.pattern}|.", re.DOTALL)
_SENTENCE_START = re.compile(r"(?=\n)|(?<=[.!?])(?= )|(?<=。)")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_MOMENT = re.compile(
    r"\b(?:\d{4}[-/.年]\d\d?[-/.月]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d"
    rf"|{_MONTH}\.? (?:\d+|\{{value_\d+\}})|\d\d?\w{{0,2}} {_MONTH}"
    r"|(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day\b)"
)
_LONGEST_VALUE = 6  # words. A longer passage that recurs is wording, and so marks another prompt.
_RECURS = 0.05  # of the prompts
_FEWEST_SHARED = 3  # words


class _Part(NamedTuple):
    """A stretch of two aligned texts."""

    old: str
    new: str


class Rewrite(NamedTuple):
    """An edit to every prompt of one form."""

    old: str
    new: str

    def __call__(self, prompt: str) -> str | None:
        """The edited prompt with its own values in it; None if it is not of this form."""
        values = _values(self.old, prompt.strip())
        if values is None:
            return None
        before, _, after = prompt.partition(prompt.strip()) if prompt.strip() else ("", "", "")
        return before + self.new.translate({ord(blank): text for blank, text in values.items()}) + after

    @classmethod
    def of_template(cls, old: str, new: str) -> "Rewrite":
        """From two versions of a prompt in the source. It may be only a part of what was sent.

        Raises ValueError with the name of a placeholder that only the new version has.
        """
        names = list(dict.fromkeys(_PLACEHOLDER.findall(old)))
        if unknown := [name for name in _PLACEHOLDER.findall(new) if name not in names]:
            raise ValueError(unknown[0])

        def form(text: str) -> str:
            inside = _PLACEHOLDER.sub(lambda found: _blank(2 + names.index(found[0])), text.strip())
            doubled = "{{" in inside  # as a format string writes a brace
            return (
                _blank(0) + (inside.replace("{{", "{").replace("}}", "}") if doubled else inside) + _blank(1)
            )

        return cls(form(old), form(new))


@dataclass
class Form:
    """One prompt of an agent, and the ways in which it was filled in."""

    text: str
    prompts: list[str] = field(default_factory=list)

    def likeness(self, new: str) -> int:
        """The words that a text keeps of this form, less those that it drops."""
        return sum(_words(old) * (1 if old == now else -1) for old, now in _align(self.text, new.strip()))

    def rewrite(self, new: str) -> Rewrite:
        """`new` may have a placeholder or an example where a value goes, or leave its sentence out."""
        new = new.replace("\r\n", "\n").strip().replace("\n", "\r\n" if "\r\n" in self.text else "\n")
        blanks = _BLANK.findall(self.text)
        new = _NUMBERED.sub(lambda m: blanks[int(m[1]) - 1] if 0 < int(m[1]) <= len(blanks) else m[0], new)
        filled = [_values(self.text, prompt.strip()) or {} for prompt in self.prompts]
        seen = {blank: {values[blank].strip() for values in filled} - {""} for blank in blanks}
        parts = _align(self.text, new)
        for index, (old, now) in enumerate(parts):
            if old != now and not any(blank in new for blank in _BLANK.findall(old)):
                mid_line = index > 0 and bool(_words(parts[index - 1].old.rpartition("\n")[2]))
                parts[index] = _Part(old, self._in_place(old, now, seen, mid_line))
        for blank in blanks:  # its sentence was moved
            for index, (old, now) in enumerate(parts):
                if old != now and not any(blank in part.new for part in parts):
                    parts[index] = _Part(old, self._with_blank(now, blank, seen[blank]))
        return Rewrite(self.text, _with_lost_sentences(self.text, "".join(part.new for part in parts)))

    def _in_place(self, old: str, new: str, seen: Mapping[str, set[str]], mid_line: bool) -> str:
        """`new`, which replaces `old`, with the blanks of `old` in it."""
        blanks, bare = _BLANK.findall(old), old.strip()
        is_value = bool(bare) and "\n" not in bare and _words(bare) <= (2 if blanks else _LONGEST_VALUE)
        # A value may never have varied, and long values have words in common by chance.
        if (is_value or len(blanks) > 1) and self._placeholders(new) == [new.strip()]:
            return new.replace(new.strip(), bare)
        for blank in blanks:
            new = self._with_blank(new, blank, seen[blank], sure=mid_line and bare == blank)
        if blanks and is_value and mid_line and not _BLANK.search(new):
            example, line_end, rest = new.partition("\n")
            longest = max((_words(value) for blank in blanks for value in seen[blank]), default=0)
            fits = _words(example) <= min(_LONGEST_VALUE, longest + _words(bare) + 1)
            if fits and (example.strip() or not _words(bare)):
                return old.rstrip("\n") + line_end + rest
        return new

    def _with_blank(self, text: str, blank: str, values: set[str], *, sure: bool = False) -> str:
        """A plain word or a small number is taken for a value only if it is `sure` that one belongs here."""
        for placeholder in self._placeholders(text):
            return text.replace(placeholder, blank, 1)
        for value in sorted((value for value in values if value in text), key=len, reverse=True):
            marked = len(value) > 2 and not value.isdigit() and not (value.isalpha() and value.islower())
            found = re.search(rf"(?<!{_LETTER}){re.escape(value)}(?!{_LETTER})", text)
            if found and (sure or marked):
                return text[: found.start()] + blank + text[found.end() :]
        return text

    def _placeholders(self, text: str) -> list[str]:
        """Without those that were sent as they are."""
        return [found for found in _PLACEHOLDER.findall(text) if found not in self.text]


def forms_of(prompts: Sequence[str]) -> list[Form]:
    """The different prompts among these, the commonest first."""
    counts = Counter(prompts)
    sentences = Counter[str]()
    for prompt, count in counts.items():
        sentences.update(dict.fromkeys(map(str.strip, _sentences(prompt)), count))
    recurring = {text for text, count in sentences.items() if count >= max(2, _RECURS * len(prompts))}
    forms: list[Form] = []
    for prompt, _ in counts.most_common():
        text = prompt.strip()
        home = next((form for form in forms if _values(form.text, text) is not None), None)
        for form in forms:
            if home is None and (wider := _shared(form.text, text, recurring)):
                home, form.text = form, wider
        if home is None:
            forms.append(home := Form(text))
        home.prompts.append(prompt)
    return sorted(forms, key=lambda form: -sum(counts[prompt] for prompt in form.prompts))


def readable(form: str) -> str:
    """With `{value_1}` for the first blank, and so on. `Form.rewrite` reads that back."""
    return _BLANK.sub(lambda blank: f"{{value_{ord(blank[0]) - _FIRST_BLANK + 1}}}", form)


def moments_in(text: str) -> list[str]:
    """Dates and times. One day's prompts all have the same date, so it is taken for their wording."""
    return list(dict.fromkeys(_MOMENT.findall(text)))


def _shared(form: str, text: str, recurring: set[str]) -> str | None:
    """The form, with a blank wherever the text differs; None if it is another prompt."""

    def wording(passage: str) -> int:
        return sum(_words(sentence) for sentence in _sentences(passage) if sentence.strip() in recurring)

    ours, theirs = (list(_sentences(side)) for side in (form, text))
    parts = _align(form, text)
    same = sum(_words(old) for old, new in parts if old == new)
    for index, (own, other) in enumerate(((ours, theirs), (theirs, ours))):
        apart = wording("".join(sentence for sentence in own if sentence not in other))
        differing = [_words(part[index]) for part in parts if part.old != part.new]
        if min(apart, max(differing)) > _LONGEST_VALUE or min(apart, sum(differing)) > same:
            return None
    if same < _FEWEST_SHARED:
        return None
    joined = "".join(old if old == new else _blank(0) for old, new in parts)
    fixed = re.split(rf"{_BLANK.pattern}(?:[^\w\n]*{_BLANK.pattern})*", joined)
    return fixed[0] + "".join(_blank(number) + piece for number, piece in enumerate(fixed[1:]))


def _with_lost_sentences(old: str, new: str) -> str:
    """`new`, with each sentence of `old` put back that holds a blank which `new` lacks."""
    lost = set(_BLANK.findall(old)) - set(new)
    before, after = list(_sentences("\n" + old)), list(_sentences("\n" + new))
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    for _, start, end, at, until in reversed(matcher.get_opcodes()):
        gone = before[start:end]
        if holding := [index for index, sentence in enumerate(gone) if not lost.isdisjoint(sentence)]:
            kept = [sentence for index, sentence in enumerate(gone) if index in holding or sentence == "\n"]
            at = min(at + holding[0], until)
            after[at:at] = kept
    return "".join(after).strip()


def _values(form: str, text: str) -> dict[str, str] | None:
    """What the text has in each blank."""
    first, *rest = _BLANK.split(form)
    if not text.startswith(first):
        return None
    values: dict[str, str] = {}
    at = len(first)
    for number, (blank, fixed) in enumerate(zip(_BLANK.findall(form), rest, strict=True), 1):
        end = len(text) - len(fixed) if number == len(rest) else text.find(fixed, at)
        if end < at or not text.startswith(fixed, end):
            return None
        values[blank] = values.get(blank) or text[at:end]
        at = end + len(fixed)
    return values if at == len(text) else None


def _align(old: str, new: str) -> list[_Part]:
    """A part's two sides are equal, or else share no word."""
    before, after = _TOKEN.findall(old), _TOKEN.findall(new)
    opcodes = SequenceMatcher(" ".__eq__, before, after, autojunk=False).get_opcodes()
    return [_Part("".join(before[i:j]), "".join(after[k:m])) for _, i, j, k, m in opcodes]


def _sentences(text: str) -> Iterator[str]:
    """Each with the space before it."""
    return filter(None, _SENTENCE_START.split(text))


def _words(text: str) -> int:
    return len(_WORD.findall(text))


def _blank(number: int) -> str:
    return chr(_FIRST_BLANK + number)
