"""What the user asked for in each episode, without the wording that an application puts around it."""

import re
from collections import Counter
from typing import NamedTuple

from ratchet.recorder.store.store import StoreConnection

_KEPT = 500  # characters of a request
_TEMPLATE_SAMPLE = 500
_SENTENCE_END = re.compile(r"\n|(?<=[.:?!]) ")
_NUMBERED = re.compile(r"(?<!\S)[^\s\d]*\d\S*")

# `input` holds the start of the first user message. After a bare greeting, the request is the second one.
_REQUESTS = r"""
CREATE TEMP VIEW requests AS
WITH partial AS (
    SELECT ep, regexp_full_match(input, '(?i)\W*((hi|hello|hey|there|good|morning|afternoon|evening)\W*)*')
        AS greeting
    FROM data.episodes SEMI JOIN scope USING (ep) WHERE greeting OR length(input) = 500
), chosen AS (
    SELECT ep, step FROM data.steps JOIN partial USING (ep) WHERE kind = 'user'
    QUALIFY row_number() OVER (PARTITION BY ep ORDER BY step) = if(greeting, 2, 1)
), whole AS (
    SELECT ep, left(content, 8000) AS text FROM data.steps SEMI JOIN chosen USING (ep, step)
)
SELECT ep, s.id, s.case_id, s.outcome, s.unit, coalesce(text, input) AS text
FROM scope s JOIN data.episodes USING (ep) LEFT JOIN whole USING (ep)
"""


class UserRequest(NamedTuple):
    episode: str
    case: str | None
    outcome: str
    unit: int
    text: str
    key: str  # the text without ids and numbers, which is what is compared


def read_requests(connection: StoreConnection) -> list[UserRequest]:
    """A sentence that most distinct requests share is part of a template, and is left out."""
    connection.execute(_REQUESTS)
    select = f"SELECT DISTINCT text FROM requests ORDER BY hash(text) LIMIT {_TEMPLATE_SAMPLE}"
    sample = connection.execute(select).fetchall()
    counts = Counter(part for (text,) in sample for part in set(_SENTENCE_END.split(text)))
    template = {part for part, times in counts.items() if times > max(4, len(sample) / 2)}
    requests = []
    connection.execute("SELECT * EXCLUDE (ep) FROM requests ORDER BY ep")
    while batch := connection.fetchmany(2000):
        for episode, case, outcome, unit, whole in batch:
            own = " ".join(part for part in _SENTENCE_END.split(whole) if part not in template)
            text = " ".join((own.strip() or whole).split())[:_KEPT]
            key = " ".join(_NUMBERED.sub("", text).split()) or text
            requests.append(UserRequest(episode, case, outcome, unit, text, key))
    return requests
