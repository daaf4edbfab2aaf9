"""The tool that writes to long-term memory. The model cannot say whose: the caller names the user."""

from typing import Annotated, Literal

from pydantic import Field

from ratchet.runtime.session import SessionContext
from ratchet.runtime.tools.calls import ToolFailure
from ratchet.runtime.tools.tool import tool


@tool(idempotent=True)
async def remember(
    context: SessionContext,
    text: Annotated[str, Field(min_length=1, max_length=4000)],
    kind: Literal["fact", "procedure"] = "fact",
) -> str:
    """Keep something for later conversations with this user.

    Args:
        text: It must make sense on its own.
        kind: A lasting fact about the user, or the steps that worked for a kind of task.
    """
    episode = context.session.episode
    if not episode.isolated:
        if not (episode.user and episode.memories):
            raise ToolFailure("Nothing can be remembered, because the user is not known.")
        with context.session.listening():
            await episode.memories.add(episode.user, kind, text)
    return "Remembered."
