import sys

from langchain_core.tools import tool
from langchain_openai import AzureChatOpenAI

# Reviewed by support.
SYSTEM = "You work at the orders desk. Use the tools, then answer in one sentence."


@tool
def track(order: int) -> str:
    """Where an order is."""
    return f"Order {order} is on its way."


@tool
def refund(order: int) -> str:
    """Refund an order."""
    return f"Order {order} is refunded."


TOOLS = {"track": track, "refund": refund}
llm = AzureChatOpenAI(azure_deployment="small", api_version="2024-10-21", streaming=True)


def answer(question):
    messages = [("system", SYSTEM), ("user", question)]
    while (reply := llm.bind_tools([track, refund]).invoke(messages)).tool_calls:
        messages += [reply, *(TOOLS[call["name"]].invoke(call) for call in reply.tool_calls)]
    return reply.content


if __name__ == "__main__":
    print(answer(sys.argv[1]))
