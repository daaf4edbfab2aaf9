"""A scripted model for tau-bench's airline logs. It checks each tool result against the log."""

import json
from collections import Counter, defaultdict
from itertools import pairwise

import ratchet
from tests.support.server import reply

RULE = "Read before you write, and cancel nothing."
DETECTOR = """
def cancels(episode):
    steps = enumerate(episode.steps)
    return [("cancelled", at) for at, step in steps for call in step.calls if "cancel" in call.name]
"""
_UNLOGGED = ("get_reservation_details", {"reservation_id": "NONE00"})


def calls_in(message):
    functions = (call["function"] for call in message.get("tool_calls") or ())
    return [(one["name"], json.loads(one["arguments"])) for one in functions]


def results_in(messages):
    """Each call, with the result that follows it."""
    pairs = pairwise(messages)
    return [json.dumps([calls_in(a), b["content"]], sort_keys=True) for a, b in pairs if b["role"] == "tool"]


def _history(messages):
    return json.dumps([[one["content"] or "", calls_in(one)] for one in messages[1:]], sort_keys=True)


def set_up(rows, folder):
    """The arguments of a backtest. The log has no schemas, so they are made up from its calls."""
    arguments = defaultdict(dict)
    for name, given in (call for row in rows for message in row["traj"] for call in calls_in(message)):
        arguments[name] |= {key: {} for key in given}
    tools = [
        {"name": name, "description": name, "parameters": {"type": "object", "properties": properties}}
        for name, properties in arguments.items()
    ]
    (folder / "tools.json").write_text(json.dumps(tools))
    (folder / "logs.json").write_text(json.dumps(rows))
    (folder / "checks.py").write_text(DETECTOR)
    (folder / "new.md").write_text(f"{rows[0]['traj'][0]['content']}\n{RULE}")
    ratchet.import_traces(folder / "logs.json", folder=folder)
    files = {"prompt": folder / "new.md", "tools": folder / "tools.json", "folder": folder}
    return files | {"detectors": ["checks.py:cancels"], "logged_model": "gpt-4o"}


class LoggedModel:
    """It does what the log did. Under the rule it reads first, and before cancelling the read is unlogged."""

    def __init__(self, rows):
        self.seen = Counter()
        self._next, self._results = {}, defaultdict(set)
        for messages in (row["traj"] for row in rows):
            self._results[messages[1]["content"]].update(results_in(messages))
            replies = (at for at, message in enumerate(messages) if message["role"] == "assistant")
            self._next |= {_history(messages[:at]): messages[at] for at in replies}

    def __call__(self, request):
        messages = request["messages"]
        known = self._results[messages[1]["content"]]
        self.seen.update(
            "logged results" if one in known else "made-up results" for one in results_in(messages)
        )
        self.seen["requests"] += 1
        if (logged := self._next.get(_history(messages))) is None:
            self.seen["reads answered"] += 1
            logged = self._next[_history(messages[:-2])]
        elif RULE in messages[0]["content"] and (made := calls_in(logged)):
            reads = [call for one in messages for call in calls_in(one) if call[0].startswith("get_")]
            if reads:
                self.seen["reads asked"] += 1
                return reply(None, _UNLOGGED if "cancel" in made[0][0] else reads[-1])
        return reply(logged["content"], *calls_in(logged))
