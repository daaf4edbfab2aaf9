import sys

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool

url, episodes, concurrency = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


@tool
def look_up():
    async def execute(key: str, limit: int) -> str:
        """Look something up.

        Args:
            key: What to look up.
            limit: How many results.
        """
        return f"{key} is in stock at {limit} shops. " * 5

    return execute


task = Task(
    dataset=[Sample(f"Task {number}", target="done") for number in range(episodes)],
    solver=[system_message("Look things up until you are done."), use_tools(look_up()), generate()],
    scorer=match(),
)
(log,) = eval(
    task,
    model="openai/bench",
    model_base_url=url,
    model_args={"responses_api": False},
    max_connections=concurrency,
    display="none",
)
assert log.status == "success", log.error
assert log.results.scores[0].metrics["accuracy"].value == 1
