"""A small project and scripted models for it. They test plumbing, and are no evidence of any gain."""

import json
import random
import re
from pathlib import Path

from tests.support.server import last_user, reply

TOOLS = '''\
import ratchet


@ratchet.tool
def find_order(order_id: str) -> str:
    """Look up an order.

    Args:
        order_id: The order.
    """
    return "shipped"
'''

CONFIG = """\
# The shop's agent.
agent:
  model: scripted   # keep this comment
  base_url: {url}
  prompt: prompts/system.md
  tools: [tools.py]
  params: {{temperature: 0}}
  stop_at_first_call: true

# Its evals.
suites:
  shop: {{cases: evals/shop.jsonl}}
"""
PROMPT = "You help the customers of a shop.\n"


def shop_cases(train=12, validation=10, holdout=24, start=0):
    splits = ["train"] * train + ["validation"] * validation + ["holdout"] * holdout
    return [
        {
            "id": f"{split}-{n}",
            "input": f"Where is my order A{n:04d}?",
            "expected_calls": [{"name": "find_order", "arguments": {"order_id": f"A{n:04d}"}}],
            "split": split,
            "tags": ["even" if n % 2 == 0 else "odd"],
        }
        for n, split in enumerate(splits, start)
    ]


def write_shop(folder: Path, url, cases=None, extra=""):
    files = {
        "ratchet.yaml": CONFIG.format(url=url) + extra,
        "prompts/system.md": PROMPT,
        "tools.py": TOOLS,
        "evals/shop.jsonl": "".join(json.dumps(case) + "\n" for case in cases or shop_cases()),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def order_number(request):
    return int(re.search(r"A(\d{4})", last_user(request))[1])


def answer(request, right, **options):
    if right:
        return reply(None, ("find_order", {"order_id": f"A{order_number(request):04d}"}), **options)
    return reply("It is probably on its way.", **options)


def has_examples(request):
    return sum(message["role"] == "user" for message in request["messages"]) > 1


def needs_examples(request):
    """Without examples it gets one case in four right."""
    return answer(request, has_examples(request) or order_number(request) % 4 == 0)


def ignores_its_prompt(seed):
    noise = random.Random(seed)
    return lambda request: answer(request, noise.random() < 0.5)
