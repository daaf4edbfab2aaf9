"""Plain tables of one request and its response to a row, under the names that people give such columns."""

import re
from collections.abc import Iterator
from functools import lru_cache

from ratchet.recorder.importers import chat
from ratchet.recorder.importers.base import Reading
from ratchet.values import BadRecord, Json, mapping, text, unwrap

NAME = "chat"

# Without case, spaces or underscores. The first that a table has is the one that is read.
_COLUMNS = {
    "input": """request input userinput usermessage userquery userprompt userquestion userrequest inputtext
        prompt question query customermessage instruction message user""",
    "output": """response output actualoutput modeloutput modelresponse agentresponse assistantresponse
        botresponse airesponse llmresponse llmoutput outputtext generatedanswer modelanswer assistantmessage
        completion reply prediction answer assistant""",
    "expected": "expected expectedoutput expectedanswer reference referenceanswer groundtruth ideal gold",
    "case_id": "caseid taskid instanceid case id",
    "passed": "passed",
    "label": "label humanlabel correct iscorrect outcome verdict grade pass passfail",
}
# If it has none of those: who spoke and what it is, as in customer_query or bot_reply_text.
_COMPOUNDS = {
    "input": re.compile(
        "(user|customer|human|client|input|original|search)?"
        "(query|question|message|msg|prompt|request|input|utterance)(text)?|(user|customer|human)text"
        "|inputs|human"
    ),
    "output": re.compile(
        "(agent|assistant|(chat)?bot|ai|llm|model|rag|generated|actual|final|predicted)"
        "(response|answer|reply|output|message|msg|text)(text)?|(response|answer|reply|output)(text|s)"
        "|(chat)?bot|generation"
    ),
}


@lru_cache(maxsize=64)
def _roles(columns: tuple[str, ...]) -> dict[str, str]:
    """The column for each field that the table has."""
    squashed = {re.sub(r"[\W_]+", "", column.casefold()): column for column in columns}
    found = {
        field: next((squashed[name] for name in names.split() if name in squashed), None)
        for field, names in _COLUMNS.items()
    }
    for field, pattern in _COMPOUNDS.items():
        found[field] = found[field] or next((squashed[n] for n in squashed if pattern.fullmatch(n)), None)
    return {field: column for field, column in found.items() if column}


def accepts(record: Json, header: Json) -> bool:
    return {"input", "output"} <= _roles(tuple(record)).keys()


def read(record: Json, header: Json) -> Iterator[Reading]:
    roles = _roles(tuple(record))
    row = {key: value for key, value in record.items() if key not in roles.values() and value != ""}
    row |= {field: record[column] for field, column in roles.items() if record[column] not in ("", None)}
    if "input" not in row:
        raise BadRecord(f"`{roles['input']}` is empty")
    asked, answer = row.pop("input"), row.pop("output", "")
    if "messages" in mapping(body := unwrap(asked)):  # whole bodies, as a gateway logs them
        row |= {"request": body, "response": unwrap(answer)}
    else:
        row |= {"input": text(asked), "output": text(answer)}
    return chat.read(row, header)
