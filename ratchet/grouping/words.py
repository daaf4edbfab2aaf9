"""The words of a text."""

import re
import unicodedata

UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # scripts that put no space between words
# A word, a sign that changes a sum, or one character of an unspaced script. Cases' splits depend on it.
WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W{UNSPACED}]|[\u0900-\u0dff])+|[+*/=<>%^$€£]|-(?=\d)")

# English words that say nothing of what a text is about.
FILLERS = frozenset(
    """a about after again all also am an and any are as at be because been before being but by can could did
    didn do does doesn don for from get give got had has have he hello help her here hey hi his how i if in
    instead into is isn it its just know let like ll looking m me might more much must my need no not now of
    on only or other our out please re s she should so some t tell than thank thanks that the their them then
    there these they this those to up us ve very want was wasn we were what whats when where which while who
    why will with would you your""".split()  # noqa: SIM905
)


def words_of(text: str) -> list[str]:
    """For telling whether two texts say the same."""
    return WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def whole_words(text: str) -> list[str]:
    """For telling what a text is about. Vowel signs and other marks stay with their letters."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return "".join(c if c.isalnum() or unicodedata.category(c)[0] == "M" else " " for c in folded).split()
