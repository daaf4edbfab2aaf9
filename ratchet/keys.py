"""The secrets that this process's environment holds, which nothing may store or print."""

import json
import os
import re

BLANK = "[REDACTED]"

_SECRET_VARIABLE = re.compile(
    r"(?i)(?:^|_)(?:(?P<key>KEY)|APIKEY|TOKEN|SECRET|CREDENTIALS?)(?:_?\d+)?$|PASSW"
)
_NO_KEY = ("anything", "something", "whatever", "placeholder")  # what people give a server that needs none
named: set[str] = set()  # variables that settings have named as holding a key


def protect(variable: str) -> str:
    named.add(variable)
    return variable


def environment_keys(also: str | None = None) -> list[str]:
    """Each as it is and as it stands inside JSON text, longest first. `also` names one more variable."""
    keys: set[str] = set()
    for name, value in os.environ.items():
        found = _SECRET_VARIABLE.search(name)
        if len(value) < 8 or not value.isprintable() or not (found or name in named or name == also):
            continue
        word = len(value) < 20 and not re.search(r"\d", value)
        if (found and found["key"] and word and "API" not in name.upper()) or os.path.isabs(value):  # noqa: PTH117
            continue  # such as SORT_KEY=created_at, or the path of a key
        if value.lower() not in _NO_KEY:
            keys |= {value, json.dumps(value)[1:-1]}
    return sorted(keys, key=lambda key: (-len(key), key))


def hide_keys(text: str, keys: list[str] | None = None) -> str:
    """For many texts, pass `environment_keys()` so that the environment is read once."""
    for key in environment_keys() if keys is None else keys:
        text = text.replace(key, BLANK)
    return text
