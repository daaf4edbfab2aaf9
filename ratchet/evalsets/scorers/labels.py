"""Which option or label an answer picks."""

import re
from collections.abc import Collection, Sequence
from string import ascii_uppercase

from ratchet.llm.jsontext import without_thinking
from ratchet.plain import bare, comparable, fold, same, without_emphasis

_EDGE = r"0-9A-Za-zÀ-ɏ"
_LETTER = rf"(?<![{_EDGE}'-])(?<![A-Z]\.)[A-Z](?![{_EDGE}'+#]|[-.][{_EDGE}])"
_LETTERS = rf"{_LETTER}(?:\)? ?(?:,|/|&|和|,? ?(?:and|or)) ?\(?{_LETTER}(?! (?:is|are|was|were|does)\b))*"
_LEAD_IN = re.compile(
    r"""(?ix)
    (?: (?<!wrong[ ])(?<!incorrect[ ])
        (?:\b(?:answers?|antwort|respuesta|réponse|resposta|risposta|ответ) | 答案 | 答え | 正解 | 정답
           | \b(?:correct|right|best|final|my)[ ](?:option|choice|one|letter))
        (?:[ ](?:correcta|correcte|correta|here))?
        "?[ ]?(?:(?:is|are|ist|es|est|é|è|would[ ]be|should[ ]be|must[ ]be)\b | [:=是为為は은-])
      | (?<!not[ ])(?<!n't[ ])\b(?:choose|chose|pick|select|go[ ]with|going[ ]with)\b | (?<!不)选择? | \\boxed
    )
    (?:[\s:"'(\[{$] | \\text\w* | (?:option|choice|letter|therefore|clearly|probably|la|die)\b | 选项)*
    """
)
_CALLED_RIGHT = re.compile(rf"({_LETTER})\)? is (?:the )?(?:correct|right|best|answer)\b")
_LOWER_CASE = re.compile(r"([a-z])(?:[)\]}]|\.?[ \t]*$)", re.MULTILINE)
_LEADING = re.compile(r"^[-\s]*(?:Option )?[(\[]?([A-Z])(?:[.):\]](?![A-Z]\.)|[ \t]*$| - )", re.MULTILINE)
_ALONE = re.compile(rf"[#>=→\s]*(?:Option )?[(\[$\"']?({_LETTERS}|[a-z])[)\]$\"']?\.?")
# "A cat" and "I think" begin with words. "A is", "A because" and "A or B" do not.
_A_WORD = re.compile(r"[AI] (?!(?:is|was|because|since|as|and|or|seems|fits|here)\b)[a-z0-9]")
_DENIED_BEFORE = re.compile(
    r"(?:\bnot|n't|\bneither|\bnor|\bout|不是)(?: be| an?| option)? ?\(?$", re.IGNORECASE
)
_DENIED_AFTER = re.compile(r"\)? (?:is|are) (?:not|wrong|incorrect|false)|\)? (?:isn't|cannot|can't)", re.I)


def chosen_letters(answer: str, choices: Sequence[str] = ()) -> str:
    """The letters of the options that an answer settles on, in order; empty if it settles on none.

    An option alone on the last line counts, or else the last statement such as "Answer: D". Without either,
    it must begin with an option's letter, or name only one option.
    """
    text = fold(without_emphasis(answer)).strip()
    allowed = ascii_uppercase[: len(choices) or None]
    if (alone := text.strip("()[]$.:\"' ").upper()) in set(allowed):
        return alone
    for letter, choice in zip(allowed, choices, strict=False):
        if same(answer, choice):
            return letter
    found = _on_last_line(text, choices) or _last_stated(text, choices)
    if found is None:
        leading = set(_LEADING.findall(text)) if _LEADING.match(text) else set()
        listed = re.fullmatch(rf"({_LETTERS})\.?", text)
        if listed:
            found = _letters_of(listed[1])
        else:
            named = leading or _mentioned_letters(text, choices) & set(allowed) or _named(text, choices)
            found = named.pop() if len(named) == 1 else ""
    return found if set(found) <= set(allowed) else ""


def _on_last_line(text: str, choices: Sequence[str]) -> str | None:
    """An option that stands alone at the end, and does not merely close a list of them."""
    *above, last = [line.strip() for line in text.splitlines() if line.strip("`$ \t")] or [""]
    if not above:
        return None
    if alone := _ALONE.fullmatch(last):
        letters = _letters_of(alone[1].upper() if len(alone[1]) == 1 else alone[1])
        return None if _ALONE.fullmatch(above[-1]) else letters
    if _last_stated(text, choices):  # what follows a stated answer may be an option that it rules out
        return None
    marked = _LEADING.match(last)
    for letter, choice in zip(ascii_uppercase, choices, strict=False):
        if marked and marked[1] == letter and same(last[marked.end() :], choice):
            earlier = _LEADING.findall("\n".join(above))
            return letter if letter in earlier or not earlier else None
        if same(last, choice) and not any(same(above[-1], other) for other in choices):
            return letter
    return None


def _last_stated(text: str, choices: Sequence[str]) -> str | None:
    stated = {match.start(): match[1] for match in _CALLED_RIGHT.finditer(text)}
    for lead_in in list(_LEAD_IN.finditer(text))[-20:]:  # a model that loops may write thousands
        rest = text[lead_in.end() : lead_in.end() + 500]
        sentence = re.split(r'\.\s|\n|"', rest, maxsplit=1)[0]
        spelled_out = [i for i, choice in enumerate(choices) if len(choice) > 1 and same(sentence, choice)]
        if spelled_out:
            stated[lead_in.end()] = ascii_uppercase[spelled_out[0]]
        elif (letters := re.match(_LETTERS, rest)) and not (
            _A_WORD.match(rest) or _DENIED_AFTER.match(rest, 1)
        ):
            stated[lead_in.end()] = _letters_of(letters[0])
        elif lower := _LOWER_CASE.match(rest):
            stated[lead_in.end()] = lower[1].upper()
    return stated[max(stated)] if stated else None


def _letters_of(listed: str) -> str:
    """ "A and C" picks both. "A or C" picks neither."""
    return "" if re.search(r"or|/", listed) else "".join(sorted(set(re.findall("[A-Z]", listed))))


def _mentioned_letters(text: str, choices: Sequence[str]) -> set[str]:
    for choice in choices:  # the C of "Vitamin C" is not an option's letter
        if len(choice) > 1:
            text = re.sub(re.escape(choice), "…", text, flags=re.IGNORECASE)
    mentions = re.finditer(_LETTER, text)
    return {m[0] for m in mentions if not (_A_WORD.match(text, m.start()) or _is_denied(text, m))}


def _named(text: str, choices: Sequence[str]) -> set[str]:
    return {ascii_uppercase[choices.index(choice)] for choice in _mentioned(text, choices)}


def _mentioned(text: str, labels: Collection[str]) -> set[str]:
    """Longer labels go first, so that "card lost" is not also a mention of "card"."""
    text, found = comparable(text), set()
    for label in sorted(filter(bare, labels), key=len, reverse=True):
        pattern = re.compile(rf"(?<![{_EDGE}_])(?<!\d[.,]){re.escape(bare(label))}(?![{_EDGE}_]|[.,]\d)")
        if any(not _is_denied(text, mention) for mention in pattern.finditer(text)):
            found.add(label)
        text = pattern.sub("…", text)
    return found


def _is_denied(text: str, mention: re.Match[str]) -> bool:
    before = text[max(0, mention.start() - 20) : mention.start()]
    return bool(_DENIED_BEFORE.search(before) or _DENIED_AFTER.match(text, mention.end()))


def predicted_label(output: str, labels: Collection[str], choices: Sequence[str] = ()) -> str | None:
    """The one label that an answer gives. With `choices`, or labels that are letters, it is a letter."""
    answer = without_thinking(output)
    if choices or all(label in set(ascii_uppercase) for label in labels):
        return chosen_letters(answer, choices) or None
    found = [label for label in labels if same(answer, label)]
    *above, last = answer.strip().splitlines() or [""]
    if not any(same(line, label) for line in above[-1:] for label in labels):
        found += [label for label in labels if same(last, label)]
    found = found[:1] or list(_mentioned(without_emphasis(answer), labels))
    return found[0] if len(found) == 1 else None
