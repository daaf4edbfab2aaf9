"""Groups sentences that each say what went wrong: a scorer's reasons, or the audit's findings.

Words about the case and not the fault are left out: those that only say "wrong", those that occur once, and
those that mostly come from the user's request.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache

from ratchet.grouping.clustering import SAMPLE, group_texts
from ratchet.grouping.words import FILLERS, UNSPACED, whole_words

_LEAST_SIMILARITY = 0.3  # the mean cosine between two groups that are joined
_STEM = 5  # letters
_ENDING = re.compile("(?<=...)(?:ing|ed|es|s|e)$")
_DIGIT = re.compile(r"\d")
_UNSPACED = re.compile(f"[{UNSPACED}]")
_VAGUE = frozenset(
    word[:_STEM]
    for word in """according agent answer assistant assertion bad check contain correct criteria criterion
    differ does expected fail failed fails failure false good grade incorrect judge match meet meets model
    never output pass poor quality question reason reference reply request required response returned right
    rubric satisfy score true user verdict without wrong""".split()  # noqa: SIM905
)


def group_faults(faults: Sequence[str], requests: Sequence[str] = ()) -> list[list[int]]:
    """Positions in `faults`: the largest group first, and in each its most typical fault first.

    `requests` holds the user's request for each fault. A fault that says nothing telling is in no group.
    """
    stems_of = cache(_stems)
    sample = range(0, len(faults), len(faults) // SAMPLE + 1)
    counts = Counter(stem for n in sample for stem in stems_of(faults[n]))
    echoed = Counter(stem for n in sample if requests for stem in stems_of(faults[n]) & stems_of(requests[n]))
    telling = {stem for stem, times in counts.items() if times > 1 and echoed[stem] < 0.8 * times}
    alike: dict[str, list[int]] = defaultdict(list)
    times_said = Counter(faults)
    for n in sorted(range(len(faults)), key=lambda n: (-times_said[faults[n]], len(faults[n]))):
        if stems := stems_of(faults[n]) & telling:
            alike[" ".join(sorted(stems))].append(n)
    groups = group_texts(
        {stems: len(same) for stems, same in alike.items()}, least_similarity=_LEAST_SIMILARITY
    )
    return sorted(
        ([n for stems in group.texts for n in alike[stems]] for group in groups), key=len, reverse=True
    )


def _stems(text: str) -> frozenset[str]:
    stems = set()
    for word in whole_words(text):
        if _UNSPACED.match(word):
            stems |= {word[start : start + 2] for start in range(max(1, len(word) - 1))}
        elif len(word) > 2 and not (word in FILLERS or word[:_STEM] in _VAGUE or _DIGIT.search(word)):
            stems.add(_ENDING.sub("", word)[:_STEM])
    return frozenset(stems)
