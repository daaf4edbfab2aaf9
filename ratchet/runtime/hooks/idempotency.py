"""Within one user turn, a call that changes something and is not idempotent takes effect at most once."""

from ratchet.records import Step, ToolCall
from ratchet.runtime.calls import result
from ratchet.runtime.session import Call, Hook
from ratchet.runtime.tools import Tool, ToolContext

_UNKNOWN = "This exact call was made before and may have taken effect, so it was not run again. Check first."


class OnlyOnce(Hook):
    async def on_tool(self, tool: Tool, call: ToolCall, proceed: Call) -> Step:
        if tool.idempotent or not tool.schema.mutates:
            return await proceed(tool, call)
        effects, key = self.session.trace.effects, ToolContext(self.session, call).idempotency_key
        if earlier := effects.get(key):
            if earlier.error:
                return result(call, _UNKNOWN, "denied", data={"repeated": True})
            shown = (
                f"This exact call has already run, so it was not run again. It returned: {earlier.content}"
            )
            return result(call, earlier.content, data={"repeated": True, "shown": shown})
        effects[key] = result(call, "", "timeout")  # until it returns, as a subagent may repeat it meanwhile
        step = effects[key] = await proceed(tool, call)
        # A tool that raised has said that it failed. After a timeout or a lost connection, nobody knows.
        if step.error and not step.data.get("outcome_unknown"):
            del effects[key]
        return step
