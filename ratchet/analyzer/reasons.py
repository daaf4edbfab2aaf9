"""Failed checks, grouped by what the scorer gave as its reason."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ratchet.analyzer.detectors.base import Computed
from ratchet.analyzer.scope import rows
from ratchet.grouping.mistakes import group_faults
from ratchet.recorder.store.store import StoreConnection
from ratchet.text import shorten

_PREAMBLE = re.compile(r"""^The answer "(?:[^"\\]|\\.)*"|\S+\.py:\w+""")
_GRADE = r"(?:(?:final |overall )?(?:verdict|result|grade)\W{1,8}fail(?:s|ed)?|(?-i:FAIL(?:ED)?))\b"
_VERDICT = re.compile(  # a judge's, as the first or the last sentence of its reason
    rf"\A\W*{_GRADE}[*_ ]*[-–—:.,\n][^\w\"'`(]*|(?:(?<=[.!])|\n)[\s*#_]*{_GRADE}\W*\Z", re.IGNORECASE
)


def reason_groups(connection: StoreConnection) -> Iterator[Computed]:
    """Each group that recurs is titled with its most typical reason."""
    by_rubric = defaultdict(list)
    for rubric, *failure in rows(
        connection,
        """SELECT rubric, ep, call_step, unit, reason, input FROM failed_checks JOIN scope USING (ep)
            JOIN data.episodes USING (ep) WHERE reason <> '' ORDER BY ep""",
    ):
        by_rubric[rubric].append(failure)
    for rubric, failures in by_rubric.items():
        eps, steps, units, reasons, requests = zip(*failures, strict=True)
        least = max(2, min(5, len(failures) / 20))
        for group in group_faults([_PREAMBLE.sub("", reason) for reason in reasons], requests):
            if len({units[n] for n in group}) >= least:
                title = shorten(_VERDICT.sub("", reasons[group[0]]) or reasons[group[0]], 120)
                for n in group:
                    yield Computed("reason", eps[n], steps[n], rubric, title, reasons[n])
