"""A scripted analyst and logs for it to audit. They test the plumbing, and say nothing of a model's skill."""

import json
import re

from ratchet.analyzer.audit import filing
from ratchet.records import Episode, Step
from tests.support.server import last_user, reply

POLICY = "You run a shop.\n- Never refund a gift card. Be polite.\n- Ask before you cancel an order."
# By what the agent says: the reader's `fault`, and the title that the model gives it when grouping.
FAULTS = {
    "Gift card refunded": ("Refunded a gift card against the policy", "Refunds gift cards"),
    "Cancelled it": ("Cancelled without asking for confirmation", "Cancels unasked"),
    "Go away": ("Spoke rudely to the customer", "Is rude"),
}


def talk(name, said="Gladly", **fields):
    steps = (Step("system", POLICY), Step("user", f"About order {name}."), Step("assistant", said))
    return Episode(name, steps=steps, **fields)


def logs(prefix="", refunds=12, cancels=6, rude=0, fine=22):
    said = [
        text
        for text, count in zip([*FAULTS, "Gladly"], (refunds, cancels, rude, fine), strict=True)
        for _ in range(count)
    ]
    return [talk(f"{prefix}{n}", text) for n, text in enumerate(said)]


def is_grouping(request):
    return request["messages"][0]["content"] == filing.INSTRUCTIONS


def reads(request):
    """It gives every request a reading, so it cannot group."""
    text = last_user(request)
    order = re.search(r"About order (\S+)\.", text)
    for said, (fault, _) in FAULTS.items():
        if order and f"[2] assistant: {said}" in text:
            rule = "never refund a gift card" if "Gift" in said else "A rule that the prompt does not have."
            found = {"failed": True, "confidence": 0.9, "step": 2, "fault": fault, "rule": rule}
            return reply(json.dumps(found | {"reason": f"{fault}, for order {order[1]}."}), usage=(1000, 0))
    return reply('{"failed": false, "confidence": 0.1, "step": null, "reason": "Fine."}', usage=(1000, 0))


def analyst(request):
    if not is_grouping(request):
        return reads(request)
    known, findings = last_user(request).split("\nFINDINGS\n")
    entries = []
    for fault, title in FAULTS.values():
        asked = f"Has it {fault.lower()}?"
        same = re.search(rf"^(\d+)\. .*{re.escape(asked)}", known, re.M)
        entry = {"known": int(same[1])} if same else {"title": title, "question": asked, "fix": "Stop it."}
        entries.append(
            entry | {"findings": [int(n) for n in re.findall(rf"^(\d+)\. {fault}", findings, re.M)]}
        )
    return reply(json.dumps({"patterns": entries}))
