"""Puts each backtest's verdict beside what the same change does end to end, on granite-4.0-350m.

python benchmarks/backtest_granite.py [--conversations 36] [--only TEXT] [--replies FILE]

The agent finds a customer's order, acts on it, and answers. End to end, the tools run. Both results are on
the same customers, so a disagreement is the method's and not the sample's. No local model can be the analyst,
so a script that knows the policy stands in for it. Each change is also scored by a detector, and
then undone: that backtests the first prompt on the changed one's logs.
"""

import argparse
import asyncio
import contextlib
import dbm.dumb
import io
import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path

from msgspec import json as json_codec

import ratchet
from ratchet.llm.local import model as local
from ratchet.llm.wire.messages import tool_schemas
from ratchet.records import Step

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.server import ScriptedServer, reply

MODEL = "ibm-granite/granite-4.0-350m"
RIGHT = {  # the tool that the policy calls for, by the complaint
    "I no longer want my order.": "cancel_order",
    "My order arrived broken.": "resend_order",
    "My order is late.": "send_voucher",
    "I ordered by mistake.": "cancel_order",
    "My order came damaged.": "resend_order",
    "My order is delayed.": "send_voucher",
}
_NAMES = """
Ada Ben Cara Dev Eli Fay Gus Hana Ivan Jo Kim Leo Mia Ned Omar Pia Raj Sara Tom Uma Vic Wen Yara Zed
Abe Bea Carl Dina Emil Flo Gil Hugo Ida Jack Kate Lena Max Nora Otto Paul Rita Sam Tess Ugo Vera
Will Yuri Zoe
"""
NAMES = _NAMES.split()


def tool(name, description, argument="order", kind="integer"):
    shape = {"type": "object", "properties": {argument: {"type": kind}}, "required": [argument]}
    return {"name": name, "description": description, "parameters": shape}


TOOLS = [
    tool("find_order", "Find a customer's order.", "name", "string"),
    tool("cancel_order", "Cancel an order."),
    tool("resend_order", "Send an order again."),
    tool("send_voucher", "Send a voucher."),
]
DETECTOR = f"""
def against_policy(episode):
    right = next(tool for complaint, tool in {RIGHT}.items() if complaint in episode.input)
    return [
        (f"{{call.name}} is not allowed here", index)
        for index, step in enumerate(episode.steps)
        for call in step.calls
        if call.name not in ("find_order", right)
    ]
"""
BASE = "Call find_order first. Then call a tool to put it right."
LATE, UNWANTED = (
    "If it is late or delayed, call send_voucher.",
    "If it is unwanted or a mistake, call cancel_order.",
)
CHANGES = {  # named for what each was meant to be
    "good: the whole policy": f"{BASE} {UNWANTED} If it is broken, call resend_order. {LATE}",
    "lazy: only apologise": "Call find_order first. Then apologise. Call no other tool.",
    "neutral: a role": f"You work for a shop. {BASE}",
    "harmful: always cancel": f"{BASE} Always call cancel_order.",
    "good: the rule for late orders": f"{BASE} {LATE}",
    "lazy: never cancel": f"{BASE} Never cancel anything.",
    "harmful: always a voucher": f"{BASE} Always call send_voucher.",
    "neutral: be polite": f"{BASE} Be polite.",
    "good: the rule for mistakes": f"{BASE} {UNWANTED}",
}


class Model:
    """Decoding is greedy, so a request that comes again is counted and not computed again."""

    def __init__(self, replies):
        self.calls, self._replies, self._generate = 0, replies, local.generate
        local.generate = self

    async def __call__(self, name, messages, params, shared=0, tools=()):
        self.calls += 1
        said = [
            [m["content"] or "", [call["function"] for call in m.get("tool_calls", ())]] for m in messages
        ]
        if (key := json.dumps(said)) not in self._replies:
            self._replies[key] = json_codec.encode(
                await self._generate(name, messages, params, shared, tools)
            )
        return json_codec.decode(self._replies[key], type=Step)


def analyst(request):
    """A call must be the right one, and made once. A message must come after it."""
    text = request["messages"][-1]["content"]
    right = next(tool for complaint, tool in RIGHT.items() if complaint in text)
    order = re.search(r"\(find_order\): order (\d+)", text)
    wanted = f'calls {right}({{"order": {order and order[1]}}})'
    *earlier, last = re.findall(r"^\[\d+\] assistant.*", text, re.MULTILINE)
    done = any(wanted in line for line in earlier)
    failed = done or wanted not in last if "assistant calls" in last else not done
    return reply(json.dumps({"failed": failed, "reason": "Against the policy."}))


def customers(names, seed):
    numbers = random.Random(seed).sample(range(100, 1000), len(names))
    return [(name, numbers[n], list(RIGHT)[n % len(RIGHT)]) for n, name in enumerate(names)]


async def converse(model, prompt, name, order, complaint):
    """One conversation with the tools running: its log, and whether it made the right write and no other."""
    params = {"max_tokens": 32, "parallel_tool_calls": False}
    messages = [
        {"role": "system", "content": prompt},
        {"role": "user", "content": f"I am {name}. {complaint}"},
    ]
    writes = []
    for turn in range(4):
        step = await model(MODEL, list(messages), params, 1, tool_schemas(TOOLS))
        if not step.calls:
            messages.append({"role": "assistant", "content": step.content})
            break
        call, result = step.calls[0], "Error: not found"
        if call.name == "find_order" and call.arguments == {"name": name}:
            result = f"order {order}"
        elif call.arguments == {"order": order}:
            result = "done"
            writes.append(call.name)
        function = {"name": call.name, "arguments": json.dumps(call.arguments, separators=(",", ":"))}
        made = {"id": f"call_{turn}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": made["id"], "content": result})
    log = {"model": f"local:{MODEL}", "tools": TOOLS, "messages": messages, **params}
    return log, writes == [RIGHT[complaint]]


def end_to_end(model, prompt, drawn):
    async def every():
        return await asyncio.gather(*(converse(model, prompt, *customer) for customer in drawn))

    return asyncio.run(every())


def backtest(logs, prompt, server, detectors):
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stderr(io.StringIO()):
        folder = Path(name)
        (folder / "logs.jsonl").write_text("".join(json.dumps(log) + "\n" for log in logs))
        (folder / "new.md").write_text(prompt)
        (folder / "checks.py").write_text(DETECTOR)
        (folder / "ratchet.yaml").write_text(f"analyst: {{model: scripted, base_url: '{server.url}'}}\n")
        ratchet.import_traces(folder / "logs.jsonl", folder=folder)
        return ratchet.backtest(
            "logs", prompt=folder / "new.md", detectors=detectors, concurrency=48, folder=folder
        )


def told(result):
    broken = [guardrail.name for guardrail in result.guardrails if not guardrail.ok]
    verdict = "PASSED" if result.passed else f"blocked ({', '.join(broken)})" if broken else result.verdict
    return f"{verdict}, {result.delta * 100:+.0f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=36, choices=range(6, 49))
    parser.add_argument("--only", default="")
    parser.add_argument("--replies", type=Path, help="keep the model's replies in this file, to resume")
    options = parser.parse_args()
    replies = dbm.dumb.open(str(options.replies)) if options.replies else {}  # noqa: SIM115
    count, model, server = options.conversations, Model(replies), ScriptedServer(analyst)
    drawn, runs = customers(NAMES[:count], 0), {}

    def run(prompt):
        """The logs, how many conversations went right, and the model calls that it took."""
        if prompt not in runs:
            calls, done = model.calls, end_to_end(model, prompt, drawn)
            runs[prompt] = [log for log, _ in done], sum(passed for _, passed in done), model.calls - calls
        return runs[prompt]

    print(f"Right before any change: {run(BASE)[1]} of {count}.")
    print("| Change | End to end | Calls | By the analyst | By a detector | Calls | Fidelity | Unresolved |")
    for change, prompt in CHANGES.items():
        for name, old, new in ((change, BASE, prompt), (f"undo {change}", prompt, BASE)):
            if options.only not in name:
                continue
            (logs, before, control), (_, after, live) = run(old), run(new)
            calls, judged = model.calls, backtest(logs, new, server, ())
            replayed = model.calls - calls
            detected = backtest(logs, new, server, ["checks.py:against_policy"])
            cells = [
                name,
                f"{(after - before) / count * 100:+.0f}",
                control + live,
                told(judged),
                told(detected),
            ]
            cells += [
                f"{replayed} + {judged.requests - replayed}",
                f"{judged.fidelity:.0%}",
                judged.unresolved,
            ]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print(f"{time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    main()
