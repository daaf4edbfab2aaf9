"""promptfooconfig.yaml, and files of its `tests`: each test has `vars`, and its checks under `assert`."""

import itertools
import math
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from ratchet.errors import RatchetError
from ratchet.evalsets.loaders import promptfoo
from ratchet.evalsets.loaders.columns import Columns
from ratchet.evalsets.loaders.fields import as_text, show
from ratchet.evalsets.loaders.rows import BadValue, Row, Source
from ratchet.files import read_text
from ratchet.values import dig, first, mapping, objects, unwrap
from ratchet.variables import fill, foreign_expressions, unfilled, variable_names

_MAX_COMBINATIONS = 10_000  # of one test's variables
_TEXT_FILES = (".txt", ".md", ".json", ".yaml", ".yml", ".html", ".csv", ".j2")
_TEST_FILES = (".csv", ".tsv", ".xlsx", ".yaml", ".yml", ".json", ".jsonl")
_UNSUPPORTED = ("transform", "transformVars", "postprocess", "contextTransform", "assertScoringFunction")


def is_config(row: Row) -> bool:
    others = row.fields.keys() - {"tests", "description"}
    has_tests = "tests" in row.fields or "scenarios" in row.fields
    return has_tests and (not others or not others.isdisjoint(("prompts", "providers", "defaultTest")))


def is_test(row: Row) -> bool:
    only_variables = "vars" in row.fields and row.fields.keys() <= {"vars", "description", "metadata"}
    return only_variables or isinstance(row.fields.get("assert"), list)


class AnyColumns(Columns):
    """For a table of tests, whose first row is the header, since every column is a variable."""

    def header_fit(self, cells: Collection[str]) -> int:
        return 1


class PromptfooTests:
    """Turns a configuration's tests into the fields of cases. `read` gives the rows of another file."""

    def __init__(
        self,
        root: Path,
        source: Source,
        columns: Columns,
        read: Callable[[str], list[Row]],
        config: dict[str, Any],
    ) -> None:
        self._root, self._source, self._columns = root, source, columns
        self._read, self._config = read, config
        if "scenarios" in config:
            raise BadValue("promptfoo's `scenarios` are not supported. List each test under `tests`")
        default = config.get("defaultTest")
        self._default = next(self._tests(default, "defaultTest"), Row("", {})).fields if default else {}
        self._prompt = self._only_prompt()

    def _name(self, reference: str) -> str:
        return str(Path(self._source.name).parent / reference.removeprefix("file://"))

    def _text(self, value: Any) -> Any:
        """The value, or the text of the file that it names."""
        if not (isinstance(value, str) and value.startswith("file://")):
            return value
        if not value.lower().endswith(_TEXT_FILES):
            raise BadValue(f"{value} is not a text file, and only those are supported. Put the text here")
        return read_text(self._root, self._name(value)).strip()

    def _only_prompt(self) -> Any:
        """What promptfoo sends, as text or messages. None if the agent has that prompt already."""
        prompts = self._config.get("prompts") or []
        prompts = [prompts] if isinstance(prompts, str) else list(prompts)
        if not prompts or self._columns.variables or "input" in self._source.config.columns:
            return None
        written = first(prompts[0], "raw", "id") if isinstance(prompts[0], dict) else prompts[0]
        named = as_text(written).lower().endswith(_TEXT_FILES) and not variable_names(as_text(written))
        text, *more = as_text(
            self._text(f"file://{written.removeprefix('file://')}") if named else written
        ).split("\n---\n")
        if "{%" in text or foreign_expressions(text) or not variable_names(text):
            self._source.warn(
                "prompt",
                f"{self._source.name}: its prompt is not plain text with variables, so it was not read.",
            )
            return None
        if more or prompts[1:]:
            self._source.warn(
                "prompt", f"{self._source.name}: the inputs were made with its first prompt only."
            )
        return objects(unwrap(text)) or text.strip()

    def rows(self) -> Iterator[Row]:
        for test in self._tests(self._config.get("tests") or [], "test"):
            yield from self.rows_of(test)

    def _tests(self, listed: Any, called: str) -> Iterator[Row]:
        for number, entry in enumerate(listed if isinstance(listed, list) else [listed], 1):
            if isinstance(entry, dict):
                yield Row(f"{self._source.name}, {called} {number}", entry)
            elif isinstance(entry, str) and Path(entry).suffix.lower() in _TEST_FILES:
                pattern = Path(self._name(entry))
                found = (
                    sorted((self._root / pattern.parent).glob(pattern.name)) if "*" in pattern.name else []
                )
                for name in [path.name for path in found] or [pattern.name]:
                    yield from self._read(str(pattern.parent / name))
            else:
                raise BadValue(
                    f"{show(entry)} is not a test or a CSV, YAML or JSON file of tests. Export it to one"
                )

    def rows_of(self, test: Row) -> Iterator[Row]:
        """A variable that holds a list of texts gives a case for each."""
        try:
            is_cells = test.fields.keys().isdisjoint(("vars", "assert"))
            fields = self._from_table(test.fields) if is_cells else test.fields
            _refuse_unsupported(self._default, fields)
            if not isinstance(fields.get("vars") or {}, dict):
                raise BadValue("`vars` should be a block of names and values")
            variables = mapping(self._default.get("vars")) | mapping(fields.get("vars"))
            whole = any(dig(part, "options", "disableVarExpansion") for part in (self._default, fields))
            options = [
                v if isinstance(v, list) and v and isinstance(v[0], str) and not whole else [v]
                for v in variables.values()
            ]
            if math.prod(map(len, options)) > _MAX_COMBINATIONS:
                raise BadValue(f"its variables have over {_MAX_COMBINATIONS:,} combinations. Use fewer")
            for values in itertools.product(*options):
                texts = {
                    name: as_text("" if v is None else self._text(v))
                    for name, v in zip(variables, values, strict=True)
                }
                yield Row(test.place, self._case(fields, texts))
        except BadValue as error:
            raise RatchetError(f"{test.place}: {error}.") from None

    def _from_table(self, cells: dict[str, Any]) -> dict[str, Any]:
        """A row of promptfoo's CSV as a test."""
        case = promptfoo.convert(cells, self._columns)
        return case | {"options": {"prefix": cells.get("__prefix"), "suffix": cells.get("__suffix")}}

    def _case(self, test: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
        checks = [check for part in (self._default, test) for check in objects(part.get("assert"))]
        checks = [self._resolved(check) for check in checks]
        scorers = [self._scorer(check, variables) for check in checks if check.get("weight") != 0]
        if missing := unfilled(as_text(self._prompt), variables):
            raise BadValue(
                f"the prompt has {missing[0]}, but the test has no such variable. Add it to `vars`"
            )
        if isinstance(self._prompt, list):
            asked: Any = [m | {"content": fill(as_text(m.get("content")), variables)} for m in self._prompt]
        else:
            options = mapping(self._default.get("options")) | mapping(test.get("options"))
            prompt = self._prompt
            text = fill(prompt, variables) if prompt else promptfoo.input_of(variables, self._columns)
            asked = " ".join(
                as_text(part) for part in (options.get("prefix"), text, options.get("suffix")) if part
            )
        own = {name: test[name] for name in promptfoo.OWN_FIELDS if name in test}
        return own | {"input": asked, "vars": variables, "scorers": scorers + objects(test.get("scorers"))}

    def _resolved(self, check: dict[str, Any]) -> dict[str, Any]:
        if "$ref" not in check:
            return check
        if not (found := mapping(dig(self._config, *as_text(check["$ref"]).removeprefix("#/").split("/")))):
            raise BadValue(f"{show(check['$ref'])} is not in this file. Write the assertion out")
        return found

    def _scorer(self, check: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
        _refuse_unsupported(check)
        kind, value = as_text(check.get("type")), check.get("value")
        if isinstance(value, list):
            value = [fill(as_text(item), variables) for item in value]
        elif value is not None and not isinstance(value, dict):
            code = kind.removeprefix("not-") in ("javascript", "python", "ruby")
            value = fill(as_text(value if code else self._text(value)), variables)
        threshold = check.get("threshold")
        scorer = promptfoo.assertion(
            kind, value, float(threshold) if isinstance(threshold, int | float) else None
        )
        if scorer is None:
            raise promptfoo.unsupported(kind)
        return scorer


def _refuse_unsupported(*parts: dict[str, Any]) -> None:
    """These change what passes, so a test cannot be read without them."""
    for part in parts:
        for key in (part | mapping(part.get("options"))).keys() & _UNSUPPORTED:
            raise BadValue(f"promptfoo's `{key}` is not supported. Remove it, or use a `python` scorer")
        if "threshold" in part and "type" not in part:
            raise BadValue("a test's `threshold` is not supported: every assertion must pass. Remove it")
