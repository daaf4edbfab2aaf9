import sys

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

url, episodes, concurrency = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
model = OpenAIChatModel("bench", provider=OpenAIProvider(base_url=url))
agent = Agent(model, instructions="Look things up until you are done.")


@agent.tool_plain
async def look_up(key: str, limit: int) -> str:
    """Look something up.

    Args:
        key: What to look up.
        limit: How many results.
    """
    return f"{key} is in stock at {limit} shops. " * 5


async def task(question):
    return (await agent.run(question)).output


cases = [Case(inputs=f"Task {number}", expected_output="done") for number in range(episodes)]
dataset = Dataset(name="bench", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(task, max_concurrency=concurrency, progress=False)
assert not report.failures, report.failures[0]
assert report.averages().assertions == 1
