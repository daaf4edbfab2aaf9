import sys

from google import genai
from google.genai import types

# Reviewed by support.
SYSTEM = "You work at the orders desk. Use the tools, then answer in one sentence."


def track(order: int) -> str:
    """Where an order is."""
    return f"Order {order} is on its way."


def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


client = genai.Client()


def answer(question):
    config = types.GenerateContentConfig(system_instruction=SYSTEM, tools=[track, refund])
    pieces = client.models.generate_content_stream(model="small", contents=question, config=config)
    return "".join(part.text or "" for piece in pieces for part in piece.parts or ())


if __name__ == "__main__":
    print(answer(sys.argv[1]))
