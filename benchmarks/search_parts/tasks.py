"""The search benchmark's tasks. Each gives an agent, cases to optimize on, and test cases beside them."""

import json
import random
from functools import partial
from pathlib import Path
from typing import NamedTuple

SNIPS_TOOLS = {
    "AddToPlaylist": ("add_to_playlist", "Add music to a playlist."),
    "GetWeather": ("get_weather", "Get the weather forecast."),
    "RateBook": ("rate_book", "Rate a book."),
    "SearchCreativeWork": ("search_creative_work", "Search for a creative work."),
}
CASES = 400


class Task(NamedTuple):
    prompt: str
    tools: str  # the source of tools.py
    agent: dict
    suite: dict
    cases: list[dict]
    test: list[dict]  # shuffled


def _tool(name, arguments, description):
    return f'@ratchet.tool\ndef {name}({arguments}) -> str:\n    """{description}"""\n    return "ok"\n'


def _case(text, tool, arguments):
    return {"input": text, "expected_calls": [{"name": tool, "arguments": arguments}]}


def _drawn(pool, others, count=CASES):
    """Cases from the pool, and all the others that repeat no request of it, shuffled."""
    pool, others = ({case["input"].casefold(): case for case in cases} for cases in (pool, others))
    unseen = [case for text, case in others.items() if text not in pool]
    return random.Random(0).sample(list(pool.values()), count), random.Random(0).sample(unseen, len(unseen))


def clinc(data: Path, draw: int = 0) -> Task:
    """16 intents of two domains: banking and credit cards, or two at random with 320 cases for a later draw.

    The test is from CLINC's test split.
    """
    domains = json.loads((data / "clinc/domains.json").read_bytes())
    rows = json.loads((data / "clinc/data_small.json").read_bytes())
    one, other = random.Random(draw).sample(sorted(domains), 2) if draw else ("banking", "credit_cards")
    intents = sorted(random.Random(draw).sample(domains[one] + domains[other], 16))
    train, test = (
        [_case(text, "route", {"intent": intent}) for text, intent in rows[part] if intent in intents]
        for part in ("train", "test")
    )
    tool = _tool("route", f"intent: Literal{intents}", "Send the request to the queue for its intent.")
    return Task(
        "You route customer requests. Always call route; never answer yourself.",
        f"from typing import Literal\nimport ratchet\n{tool}",
        {"stop_at_first_call": True, "params": {"temperature": 0, "max_tokens": 32}},
        {},
        *_drawn(train, test, 320 if draw else CASES),
    )


def snips(data: Path) -> Task:
    """Four intents as tools, with their slots as arguments. The test is from SNIPS's validate files."""

    def read(part):
        for intent, (tool, _) in SNIPS_TOOLS.items():
            text = (data / f"snips/{part}_{intent}.json").read_bytes().decode(errors="replace")
            for pieces in (row["data"] for row in json.loads(text)[intent]):
                slots = [(piece["entity"], piece["text"].strip()) for piece in pieces if "entity" in piece]
                if len(dict(slots)) == len(slots):
                    yield _case(" ".join("".join(p["text"] for p in pieces).split()), tool, dict(slots))

    train, tools = list(read("train")), ["import ratchet\n"]
    calls = [case["expected_calls"][0] for case in train]
    for tool, description in SNIPS_TOOLS.values():
        slots = sorted({slot for call in calls if call["name"] == tool for slot in call["arguments"]})
        tools.append(_tool(tool, ", ".join(f"{slot}: str = ''" for slot in slots), description))
    return Task(
        "You are a voice assistant. Use the tools to handle the user's request.",
        "\n".join(tools),
        {"stop_at_first_call": True, "params": {"temperature": 0, "max_tokens": 96}},
        {"loose": True},
        *_drawn(train, read("validate")),
    )


_ORDER_TOOLS = '''\
import zlib
import ratchet

@ratchet.tool
def find_order(customer: str, item: str) -> str:
    """Find the id of a customer's order."""
    return f"K{zlib.crc32(f'{customer} {item}'.lower().encode()) % 900 + 100}"
'''
_ACTIONS = {
    "cancel_order": [
        "Cancel {}.",
        "{} is no longer wanted.",
        "Please stop {} before it ships.",
        "Call off {}.",
    ],
    "refund_order": [
        "Refund {}.",
        "Give the money back for {}.",
        "{} came broken; pay it back.",
        "Reimburse {}.",
    ],
    "track_order": ["Where is {}?", "Track {}.", "Has {} shipped yet?", "When will {} arrive?"],
}
_ORDERS = ["{name}'s {item}", "the {item} that {name} ordered", "the {item} order for {name}"]
_NAMES = "Ana Ben Chen Dara Eli Femi Gus Hana Ivan Jo Kofi Lena Mina Noor Omar Pia Raj Sven Tara Uma"
_ITEMS = "lamp desk kettle rug tent bike camera jacket sofa drill blender mirror printer guitar"


def orders(_: Path) -> Task:
    """Look an order up, act on the id that comes back, then answer. Requests are filled-in templates."""
    tools = _ORDER_TOOLS + "".join(
        "\n" + _tool(name, "order_id: str", f"{name.partition('_')[0].title()} an order.")
        for name in _ACTIONS
    )
    rng, cases, scope = random.Random(0), [], {}
    exec(_ORDER_TOOLS.replace("@ratchet.tool", ""), scope)
    for name, item in ((name, item) for name in _NAMES.split() for item in _ITEMS.split()):
        for action, wordings in _ACTIONS.items():
            text = rng.choice(wordings).format(rng.choice(_ORDERS).format(name=name, item=item))
            case = _case(text[0].upper() + text[1:], "find_order", {"customer": name, "item": item})
            case["expected_calls"].append(
                {"name": action, "arguments": {"order_id": scope["find_order"](name, item)}}
            )
            cases.append(case)
    half = len(cases) * 3 // 4  # the test has other customers
    return Task(
        "You work at a shop's order desk. Use the tools to do what is asked, then confirm in a few words.",
        tools,
        {"params": {"temperature": 0, "max_tokens": 40}, "limits": {"max_steps": 4}},
        {"loose": True},
        *_drawn(cases[:half], cases[half:]),
    )


TASKS = {"clinc": clinc, "snips": snips, "orders": orders}
TASKS |= {f"clinc-{draw}": partial(clinc, draw=draw) for draw in (101, 102, 103)}
