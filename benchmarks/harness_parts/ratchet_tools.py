from ratchet import tool


@tool
async def look_up(key: str, limit: int) -> str:
    """Look something up.

    Args:
        key: What to look up.
        limit: How many results.
    """
    return f"{key} is in stock at {limit} shops. " * 5
