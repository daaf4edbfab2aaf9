"""The `store` block of ratchet.yaml."""

import re

from pydantic import field_validator

from ratchet.spec import Section


class StoreConfig(Section):
    redact: tuple[str, ...] = ()
    """Regular expressions to blank out before anything is stored, beside the built-in ones."""

    @field_validator("redact")
    @classmethod
    def _compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except (re.error, OverflowError) as error:
                raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
        return patterns
