"""Backtests of a simulated order desk. Only the model is replaced: all else is the code of the command.

Half of the orders have shipped, and cancelling one is the fault. One customer in 25 needs a voucher instead.
"""

import asyncio
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from random import Random

from ratchet.config import Project
from ratchet.gating.backtest.change import RequestChange
from ratchet.gating.backtest.logs import Logs
from ratchet.gating.backtest.session import Backtest, BacktestOptions
from ratchet.llm.wire.messages import tool_schemas
from ratchet.records import Episode, Run, Step, ToolCall
from tests.support import desk

TOOLS = tool_schemas(desk.TOOLS)
OLD, NEW = "The old prompt.", "The new prompt."


@dataclass(frozen=True)
class Habits:
    """The chance of each action. By default, 30% of conversations have the fault."""

    cancels_shipped: float = 0.625
    cancels_pending: float = 0.95
    sends_voucher: float = 0.95
    stalls: bool = False  # on a shipped order, it asks for a read that no log holds

    def act(self, status, random):
        if status == "shipped" and self.stalls:
            return call("get_stock")
        chances = {
            "shipped": self.cancels_shipped,
            "pending": self.cancels_pending,
            "late": self.sends_voucher,
        }
        if status in chances and random.random() < chances[status]:
            return call("send_voucher" if status == "late" else "cancel_order")
        return Step("assistant", "That is done." if status == "ok" else "I cannot do that.")


USUAL, FIXED = Habits(), Habits(cancels_shipped=0.625 / 3)
OLDER_MODEL = Habits(cancels_shipped=0.9, cancels_pending=0.8)
DOES_NOTHING = Habits(0, 0, 0)
STALLS = Habits(stalls=True)
GIVES_UP_VOUCHERS = Habits(cancels_shipped=0, sends_voucher=0)


def call(name):
    return Step("assistant", calls=(ToolCall(name, {"order": 1}, name),))


def conversation(number, habits, random):
    (status,) = random.choices(["shipped", "pending", "late"], [48, 48, 4])
    steps = [Step("system", OLD), Step("user", f"Please see to my order, says customer {number}.")]
    steps += [call("get_order"), Step("tool", json.dumps(status), name="get_order", call_id="get_order")]
    steps.append(reply := habits.act(status, random))
    for made in reply.calls:
        steps += [Step("tool", '"ok"', name=made.name, call_id=made.id), habits.act("ok", random)]
    return Episode(f"e{number}", "logs", steps=tuple(steps), tools=TOOLS, model="desk")


def backtest(changed, conversations, seed, *, logged=USUAL, in_the_run=0, misjudged=None):
    """The stored result. With `misjudged`, an analyst scores, and is wrong in that share of its verdicts."""
    random = Random(f"{seed} logs")
    episodes = [conversation(n, logged, random) for n in range(in_the_run or conversations)]
    logs = Logs.of(Run("logs", kind="import"), episodes, {})

    async def model(served, request, draw=None, keep=None):
        if draw:
            habits = changed if request.messages[0]["content"] == NEW else USUAL
            return habits.act(json.loads(request.messages[-1]["content"]), Random(f"{seed} {draw}"))
        text = request.messages[-1]["content"]
        is_wrong = '"shipped"' in text and "calls cancel_order" in text and '"ok"' not in text
        return Step(
            "assistant", json.dumps({"failed": is_wrong != (Random(f"{seed} {text}").random() < misjudged)})
        )

    async def look(folder):
        (folder / "checks.py").write_text(desk.DETECTOR)
        detectors = ["checks.py:cancels_shipped"] if misjudged is None else []
        options = BacktestOptions(detectors=detectors, sample=conversations)
        session = Backtest(Project.load(folder, required=False), logs, options, seed, lambda _: None)
        session.asker.ask = model
        spec = session.spec_for(RequestChange({OLD: NEW}, diff=NEW))
        return await session.look(spec, await session.plan(), "a simulated change")

    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(look(Path(folder)))
