"""Decides which of a file's columns or keys is which field of a case."""

import difflib
import re
import unicodedata
from collections.abc import Collection
from itertools import takewhile
from typing import Any

from ratchet.config.project import FILE_NAME
from ratchet.errors import RatchetError
from ratchet.evalsets.loaders.fields import READERS, as_text
from ratchet.evalsets.loaders.rows import BadValue, Row, Source
from ratchet.spec import TEMPLATE_VARIABLE

_ALIASES = {
    "id": ("caseid", "testid"),
    "input": ("question", "prompt", "query", "messages", "userinput"),
    "expected": ("expectedoutput", "expectedanswer", "ideal", "answer", "target", "groundtruth"),
    "expected_calls": ("expectedtoolcalls",),
    "tags": ("tag",),
}
# Read only where no name above is there, and the prompt has no variable of that name.
_FALLBACKS = {
    "input": (
        *("userquery", "userquestion", "usermessage", "userprompt", "inputtext", "request", "instruction"),
        *("problem", "utterance"),
    ),
    "expected": (
        *("reference", "referenceanswer", "groundtruths", "answerkey", "correctanswer", "expectedresponse"),
        *("expectedresult", "referenceoutput", "idealanswer", "idealresponse", "goldanswer", "goldenanswer"),
    ),
    "choices": ("choices", "options"),
}
_CONTEXTS = ("contexts", "retrievedcontexts", "context", "referencecontexts")  # the first that is there
_ANY_OF = ("ideal", "target", "groundtruths")  # a list under these names holds answers that are each right
_OPTION = re.compile(r"(?:option|choice|answer)?([a-j])")
_NOTES = {"note", "notes", "comment", "comments", "remarks", "description", "metadata", "source"}


def squash(name: str) -> str:
    """`Expected Calls`, `expectedCalls` and `expected_calls` are one name."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold()) or name


_FIELDS = {squash(name): name for name in READERS if name not in ("choices", "contexts", "max_steps")}


def column_at(position: int) -> str:
    """What a column of a table with no header is called."""
    return f"column {position}"


def _named(column: Any) -> Any:
    return column_at(column) if isinstance(column, int) else column


class Columns:
    """`variables` are the prompt's: a column of such a name becomes one of the case's `vars`."""

    def __init__(self, source: Source, variables: Collection[str] = ()) -> None:
        self._source = source
        written = dict(source.config.columns)
        spread = written.get("choices")
        self._options = list(map(_named, spread)) if isinstance(spread, tuple) else []
        self._mapped: dict[str, str | None] = {
            field: None if isinstance(column, tuple) else _named(column) for field, column in written.items()
        }
        self.last_position = source.config.last_position
        if unknown := [name for name in self._mapped if name not in READERS]:
            raise RatchetError(
                f"{FILE_NAME}: `columns` has {unknown[0]!r}, which is not a field of a case. Write the field "
                f"first and the file's name for it second. The fields are: {', '.join(READERS)}."
            )
        self._template = self._mapped.get("input") or ""
        self._parts = TEMPLATE_VARIABLE.findall(self._template)
        if self._parts:
            self._mapped["input"] = None
        self._wanted = {squash(column): column for column in filter(None, self._mapped.values())}
        self._wanted |= {squash(part): part for part in (*self._parts, *self._options)}
        self.variables = {squash(name): name for name in variables}
        self._plans: dict[tuple[str, ...], tuple[dict[str, str], list[str]]] = {}

    def _names(self, field: str) -> tuple[str, ...]:
        if field in self._mapped:
            return (squash(column),) if (column := self._mapped[field]) else ()
        own = () if field in ("choices", "contexts") else (squash(field), *_ALIASES.get(field, ()))
        return tuple(name for name in own if name not in self._wanted)

    def header_fit(self, cells: Collection[str]) -> int:
        """How many cells name a field; 0 unless one of them could be the input."""
        names = {squash(cell) for cell in cells if len(cell) < 200}
        inputs = [*self._names("input"), *map(squash, self._parts)]
        inputs += [] if "input" in self._mapped else [*_FALLBACKS["input"], "turns"]
        if names.isdisjoint(inputs) and not any(cell.lower().startswith("__expected") for cell in cells):
            return 0
        return max(1, sum(not names.isdisjoint(self._names(field)) for field in READERS))

    def input_of(self, fields: dict[str, Any]) -> Any:
        """What the input would be, for formats in which every column is a variable."""
        if self._parts:
            return self._filled(fields)
        column = self._find("input", fields)
        return None if column is None else fields[column]

    def apply(self, row: Row) -> dict[str, Any]:
        """The row's values by field. Empty ones are left out."""
        keys = tuple(row.fields)
        if keys not in self._plans:
            plan = self._plan(keys)
            self._plans[keys] = plan, self._option_columns(keys, plan)
        plan, option_columns = self._plans[keys]
        fields = {name: value for name, key in plan.items() if (value := row.fields[key]) not in (None, "")}
        if self._parts:
            fields["input"] = self._filled(row.fields)
        elif "input" not in fields and "turns" in fields:  # the first turn opens the conversation
            fields["input"], *fields["turns"] = READERS["turns"](fields["turns"]) or [""]
        elif "input" not in plan:
            raise BadValue(
                f"the case has no `input`, only {', '.join(keys) or 'an empty object'}. Add it, or name the "
                "column in the suite: `columns: {input: NAME}`"
            )
        if isinstance(fields.get("expected"), list) and squash(plan["expected"]) in _ANY_OF:
            fields["expected"] = {"$any": fields["expected"]}
        if options := [row.fields[key] for key in option_columns]:
            while options and options[-1] in (None, ""):
                options.pop()
            fields["choices"] = options
        taken = [key for field, key in plan.items() if field != "contexts"]
        spare = [key for key in keys if squash(key) in self.variables and key not in taken]
        if spare:
            given = READERS["vars"](fields.get("vars", {}))
            found = {self.variables[squash(key)]: row.fields[key] for key in spare}
            fields["vars"] = {name: value for name, value in found.items() if value is not None} | given
        return fields

    def check_mapping(self, rows: Collection[Row]) -> None:
        present = dict.fromkeys(key for row in rows for key in row.fields)
        if missing := sorted(self._wanted.keys() - set(map(squash, present))):
            raise RatchetError(
                f"{self._source.name} has no column {self._wanted[missing[0]]!r}, only {', '.join(present)}. "
                f"Correct `columns` in {FILE_NAME}."
            )

    def _filled(self, fields: dict[str, Any]) -> str:
        values = {squash(key): value for key, value in fields.items() if value is not None}
        if missing := [part for part in self._parts if squash(part) not in values]:
            raise BadValue(f"the input is made from {missing[0]!r}, which is missing. Add it")
        return TEMPLATE_VARIABLE.sub(lambda match: as_text(values[squash(match[1])]), self._template)

    def _find(self, field: str, keys: Collection[str]) -> str | None:
        names = self._names(field)
        found = [key for key in keys if squash(key) in names[:1]] or [k for k in keys if squash(k) in names]
        if not found and field not in self._mapped:
            later = (
                _CONTEXTS
                if field == "contexts"
                else [n for n in _FALLBACKS.get(field, ()) if n not in self.variables]
            )
            by_name = {squash(key): key for key in keys if squash(key) not in self._wanted}
            found = [by_name[name] for name in later if name in by_name][:1]
        if field == "expected" and len(found) > 1 and self._find("contexts", keys):
            found = [key for key in found if squash(key) != "answer"]  # in Ragas, what the app once said
        if len(found) > 1:
            raise BadValue(
                f"both {found[0]!r} and {found[1]!r} could be `{field}`. Remove one, or choose in the suite: "
                f"`columns: {{{field}: NAME}}`"
            )
        return found[0] if found else None

    def _option_columns(self, keys: Collection[str], plan: dict[str, str]) -> list[str]:
        """Those that the suite lists as `choices`, or else ones called A, B, C and so on."""
        free = {squash(key): key for key in keys if squash(key) not in self.variables}
        if self._options or "choices" in plan or "choices" in self._mapped:
            return [key for column in self._options for key in keys if squash(key) == squash(column)]
        lettered = {
            found[1]: key
            for name, key in free.items()
            if (found := _OPTION.fullmatch(name)) and name not in self._wanted
        }
        columns = [lettered[letter] for letter in takewhile(lettered.__contains__, "abcdefghij")]
        return columns if len(columns) > 2 else []

    def _plan(self, keys: tuple[str, ...]) -> dict[str, str]:
        plan = {field: key for field in READERS if (key := self._find(field, keys)) is not None}
        known = {*_NOTES, *self._wanted, *self.variables, *map(squash, self._mapped)}
        known |= set(map(squash, self._option_columns(keys, plan)))
        if squash(plan.get("contexts", "")) == "context" and "context" not in self.variables:
            said = "only judges see `context`. To give it to the agent, use {{context}} in the prompt."
            self._source.warn("context", f"{self._source.name}: {said}")
        for key in keys:
            if key in plan.values() or squash(key) in known:
                continue
            close = [_FIELDS[name] for name in difflib.get_close_matches(squash(key), _FIELDS, 1, 0.84)]
            if close and close[0] not in plan and close[0] not in self._mapped:
                raise BadValue(
                    f"{key!r} is not a field. Did you mean `{close[0]}`? If not, set "
                    f"`columns: {{{close[0]}: null}}` in the suite"
                )
            self._source.warn(
                f"unused {key}",
                f"{self._source.name}: {key!r} is not a field of a case and was not read. "
                "To read it as one, add it to the suite's `columns`.",
            )
        return plan
