"""A scorer that is one of the project's own Python functions."""

import asyncio
import inspect
import numbers
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import Field, PrivateAttr

from ratchet.callables import fingerprint, name_of
from ratchet.cases import Case
from ratchet.config import Project
from ratchet.config.suites import SuiteConfig
from ratchet.errors import RatchetError
from ratchet.evalsets.loaders.fields import show
from ratchet.evalsets.scorers.base import Attempt, CannotScore, Scorer, Verdict, without_thoughts
from ratchet.files import read_text
from ratchet.runtime.tools.threads import in_thread
from ratchet.text import listed
from ratchet.usercode import load_function, source_file

_PARAMETERS: dict[str, Callable[[Attempt], Any]] = {
    "output": lambda attempt: attempt.output,
    "expected": lambda attempt: attempt.case.expected,
    "input": lambda attempt: attempt.case.text,
    "calls": lambda attempt: [made.call for made in attempt.episode.calls()],
    "contexts": lambda attempt: attempt.contexts,
    "state": lambda attempt: attempt.state or {},
    "case": lambda attempt: attempt.case,
    "episode": lambda attempt: without_thoughts(attempt.episode),
}


class Python(Scorer):
    """Calls the user's function with the parameters that it names."""

    function: str
    """`file.py:name` or `module:name`."""
    threshold: float = Field(0.5, ge=0, le=1)
    """The lowest number that passes, for a function that returns one."""
    seconds: float = Field(60, gt=0)
    _loaded: Callable[..., Any] | None = PrivateAttr(None)
    _file: str | None = PrivateAttr(None)
    _wants: tuple[str, ...] = PrivateAttr(())

    def covers(self) -> tuple[str, ...]:
        given = {"expected": ("expected",), "case": ("expected", "expected_calls", "expected_state")}
        return tuple(name for parameter in self._wants for name in given.get(parameter, ()))

    def applies(self, case: Case) -> bool:
        return "expected" not in self._wants or case.expected is not None

    def sees(self, attempt: Attempt) -> Any:
        return {name: _PARAMETERS[name](attempt) for name in self._wants}

    def needs_ending(self, attempt: Attempt) -> bool:
        return "output" in self._wants or "state" in self._wants

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Python":
        """For a function that is given in Python."""
        scorer = cls(function=name_of(function))
        scorer._loaded = function
        return scorer

    def load(self, project: Project, suite: SuiteConfig) -> Any:
        given = self._loaded
        try:
            self._loaded = given or load_function(project.root, self.function)
        except RatchetError as error:
            raise ValueError(str(error).removesuffix(".")) from None
        parameters = inspect.signature(self._loaded).parameters.values()
        for parameter in parameters:
            by_name = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if not by_name or (parameter.name not in _PARAMETERS and parameter.default is parameter.empty):
                raise ValueError(f"{self.function} takes `{parameter}`. Choose from {', '.join(_PARAMETERS)}")
        self._wants = tuple(parameter.name for parameter in parameters if parameter.name in _PARAMETERS)
        if given:
            return fingerprint(given, state=False)
        self._file = source_file(project.root, self.function)
        return read_text(project.root, self._file) if self._file else None

    def source(self) -> str | None:
        return self._file

    async def check(self, attempt: Attempt) -> Verdict:
        assert self._loaded
        call = partial(self._loaded, **self.sees(attempt))
        try:
            async with asyncio.timeout(self.seconds) as limit:
                result = call() if inspect.iscoroutinefunction(self._loaded) else await in_thread(call)
                result = await result if inspect.isawaitable(result) else result
        except AssertionError as error:
            return Verdict(False, str(error) or f"An assertion in {self.function} failed.")
        except (Exception, SystemExit) as error:
            if limit.expired():
                raise CannotScore(f"{self.function} took over {self.seconds:g} seconds.") from None
            raise CannotScore(f"{self.function} raised {type(error).__name__}: {error}") from None
        return self._verdict(result)

    def _verdict(self, result: Any) -> Verdict:
        value, reason = result if isinstance(result, tuple) and len(result) == 2 else (result, "")
        if isinstance(value, Mapping) and value:
            return self._several(value, reason)
        value = value.item() if hasattr(value, "dtype") else value  # numpy's booleans and numbers
        reason = str(reason or f"{self.function} returned {value!r}.")
        if isinstance(value, bool):
            return Verdict(value, reason)
        if isinstance(value, numbers.Real) and 0 <= float(value) <= 1:
            return Verdict(float(value) >= self.threshold, reason, float(value))
        raise CannotScore(
            f"{self.function} returned {show(result)}. Return True, False or a number from 0 to 1, "
            "alone or with a reason, or a dict of those by name."
        )

    def _several(self, results: Mapping[Any, Any], reason: Any) -> Verdict:
        """The whole passes if every named score does, and its value is their mean."""
        named = {str(name): result for name, result in results.items()}
        if isinstance(named.get("reason"), str) and len(named) > 1:
            reason = named.pop("reason")
        parts = {name: self._verdict(result) for name, result in named.items()}
        values = [part.passed if part.value is None else part.value for part in parts.values()]
        failed = [name for name, part in parts.items() if not part.passed]
        summary = f"Failed: {listed(failed)}." if failed else f"Passed: {listed(list(parts))}."
        return Verdict(not failed, str(reason or summary), sum(values) / len(values), parts)
