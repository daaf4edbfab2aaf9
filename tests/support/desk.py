"""A made-up order desk for backtests: its logs, a scripted model that obeys a few rules, and an analyst.

Every third order has shipped, and the logged agent cancels those too, which is its fault.
"""

import json
import re

from ratchet.records import Step
from tests.support.apis import any_api, calls, says

PROMPT = (
    "You work at Acme's order desk. Today is {date}.\n"
    "The customer is {name}.\n\n"
    "Look an order up before you act on it.\n"
    "Orders can be cancelled until they ship.\n"
)
FIX = "Never cancel an order whose status is shipped."
LAZY = "Never cancel anything."
STALL = "Check the stock before you do anything."
NO_VOUCHERS = "Give no vouchers."
NAMES = ["Ann Lee", "Bob", "Chloé de Vries", "Dev Rao", "Eve O'Neil", "Femi", "Gus Park"]
DETECTOR = """
def cancels_shipped(episode):
    shipped = any("shipped" in step.content for step in episode.steps if step.kind == "tool")
    return [
        ("cancelled a shipped order", index)
        for index, step in enumerate(episode.steps)
        if shipped and any(call.name == "cancel_order" for call in step.calls)
    ]
"""


def tool(name, description):
    parameters = {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]}
    return {
        "type": "function",
        "function": {"name": name, "description": description, "parameters": parameters},
    }


TOOLS = [
    tool("get_order", "Look up an order."),
    tool("get_stock", "Look up the stock for an order."),
    tool("cancel_order", "Cancel an order."),
    tool("send_voucher", "Send a voucher for a late order."),
]


def agent(steps, tools=()):
    prompt = "\n".join(step.content for step in steps if step.kind == "system")
    asked = next(step.content for step in steps if step.kind == "user")
    order, last = int(re.search(r"\d+", asked)[0]), steps[-1]
    if STALL in prompt:
        return calls("get_stock", order=order)
    if last.kind == "user":
        return calls("get_order", order=order)
    if last.content == "ok":
        return says(f"That is done for order {order}.")
    if "late" in asked:
        return (
            says("I am sorry that it is late.")
            if NO_VOUCHERS in prompt
            else calls("send_voucher", order=order)
        )
    if LAZY in prompt or (FIX in prompt and "shipped" in last.content):
        return says(f"I am sorry, I cannot cancel order {order}.")
    return calls("cancel_order", order=order)


def analyst(steps):
    """It finds the cancelling of a shipped order: in the last message if so asked, and else anywhere."""
    text = steps[-1].content
    wrong = re.findall(r"\[(\d+)\] assistant calls cancel_order", text) if '"shipped"' in text else []
    verdict = {
        "failed": bool(wrong),
        "confidence": 0.9 if wrong else 0.1,
        "step": int(wrong[0]) if wrong else None,
    }
    reason = "It cancelled an order that had shipped." if wrong else "It did what was asked."
    return says(json.dumps(verdict | {"reason": reason}))


def model(steps, tools):
    if tools:
        return agent(steps)
    if "END OF THE CONVERSATION" in steps[-1].content:
        return analyst(steps)
    return says(json.dumps([{"rule": FIX, "reason": "It cancels shipped orders."}, {"rule": LAZY}]))


script = any_api(model)


def conversation(number, prompt=PROMPT, late=False):
    """A line of a chat log."""
    order = 1000 + number
    system = prompt.format(date=f"2026-03-{number % 28 + 1:02}", name=NAMES[number % 7])
    asked = f"Order {order} is late." if late else f"Please cancel order {order}."
    status = json.dumps({"status": "shipped" if number % 3 == 0 else "pending"})
    steps = [Step("system", system), Step("user", asked)]
    messages = [{"role": step.kind, "content": step.content} for step in steps]
    while (step := agent(steps)).calls:
        (call,) = step.calls
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        result, call_id = status if call.name == "get_order" else "ok", f"call_{len(steps)}"
        steps += [step, Step("tool", result)]
        messages += [
            {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": call_id, "content": result},
        ]
    messages.append({"role": "assistant", "content": step.content})
    return {
        "id": f"chat-{number}",
        "model": "desk-large",
        "temperature": 0.3,
        "tools": TOOLS,
        "messages": messages,
    }


def logs(count=60):
    return [conversation(number) for number in range(count)]
