"""Brings stored results of the holdout test up to date as they are read."""

from typing import Any


def upgraded_result(data: dict[str, Any]) -> dict[str, Any]:
    """The first records have no `asks`, and know a case only by its id."""
    return {"asks": {case: case for case in (*data.get("fixed", ()), *data.get("broken", ()))}} | data
