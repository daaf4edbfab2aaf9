"""`ratchet doctor` sends one request to each model, as the project would send it."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.errors import RatchetError
from ratchet.evalsets.scorers.judge import ModelScorer
from ratchet.evalsets.suite import Suite
from ratchet.llm.endpoint import RefusedRequest
from ratchet.llm.errors import ProviderError
from ratchet.llm.models import LOCAL, open_model
from ratchet.llm.request import Request
from ratchet.llm.wire.replies import TOKEN_LIMITS, ran_out_thinking
from ratchet.records import Step, ToolSchema
from ratchet.runtime.agent import model_names
from ratchet.spec import AgentSpec

_SECONDS = 60
_PING = ToolSchema("ping", "Checks the connection.")


class ModelUse(NamedTuple):
    """One way in which the project uses a model, and the settings that decide it."""

    role: str
    served: ServedModel
    model_setting: str
    params_setting: str = ""
    tools: tuple[ToolSchema, ...] = ()


def model_uses(project: Project, spec: AgentSpec | None, suites: Sequence[Suite]) -> list[ModelUse]:
    """Each different request once."""
    config = project.config
    uses = [*(_agent_uses(project, spec) if spec else ()), *(use for s in suites for use in _suite_uses(s))]
    if config.analyst.model_fields_set:
        analyst = config.analyst.model_copy(update={"model": config.analyst.model or config.agent.model})
        uses.append(ModelUse("analyst", analyst, "analyst.model", "analyst.params"))
    if reflection := config.optimize.reflection:
        place = "optimize.reflection"
        uses.append(ModelUse("reflection", reflection, f"{place}.model", f"{place}.params"))
    distinct: dict[str, ModelUse] = {}
    for use in uses:
        distinct.setdefault(repr((use.role, use.served, use.tools)), use)
    return [use for use in distinct.values() if use.served.model]


def _agent_uses(project: Project, spec: AgentSpec) -> Iterator[ModelUse]:
    if project.config.agent.external:
        return
    settings = dict.fromkeys(project.config.optimize.models, "optimize.models")
    settings |= {
        sub.model: f"agent.subagents.{name}.model" for name, sub in spec.subagents.items() if sub.model
    }
    settings |= {getattr(spec, name): f"agent.{name}" for name in ("fallback_model", "cheap_model", "model")}
    has_tools = spec.protocol != "text" and (project.config.agent.tools or spec.mcp or spec.builtins)
    for name in (*model_names(spec), *project.config.optimize.models):
        tools = (_PING,) if has_tools and not name.startswith(LOCAL) else ()
        yield ModelUse(
            "model", ServedModel(model=name, params=spec.params), settings[name], "agent.params", tools
        )


def _suite_uses(suite: Suite) -> Iterator[ModelUse]:
    place, config = f"suites.{suite.name}", suite.config
    if any(case.user for case in suite.cases):
        user = ServedModel(model=config.user_model or suite.project.config.agent.model)
        yield ModelUse("user", user, f"{place}.user_model")
    plans: list[Mapping[str, object]] = [suite.judges(), *map(suite.scorers, suite.cases)]
    for scorers in plans:
        for name, scorer in scorers.items():
            if isinstance(scorer, ModelScorer):
                own = f"{place}.scorers.{name}"
                setting = f"{own}.model" if scorer.model else f"{place}.judge_model"
                yield ModelUse("judge", scorer.served, setting, f"{own}.params")


async def probe(project: Project, use: ModelUse) -> tuple[str, list[str]]:
    """What went well, and any warnings. Raises RatchetError, naming the setting, if the model is unusable."""
    reply = await _ask(project, use)
    if ran_out_thinking(reply):
        limit = next((name for name in TOKEN_LIMITS if name in use.served.params), None)
        fix = f"Raise or remove {use.params_setting}.{limit}" if limit else "Raise the server's own limit"
        raise RatchetError(f"It spent its whole token limit on thinking, and gave no answer. {fix}.")
    warnings = []
    if use.tools and not reply.calls and reply.finish_reason != "length":
        warnings.append(
            "It was asked to call a tool and did not. If it has no native calls, set protocol: text."
        )
    if reply.input_tokens is None:
        warnings.append("The server reports no token counts, so tokens and cost will be unknown.")
    elif not use.served.model.startswith(LOCAL) and use.served.model not in project.config.prices:
        warnings.append("It has no entry under `prices`, so cost will be unknown.")
    return f"answered in {(reply.latency_ms or 0) / 1000:.1f} s", warnings


async def _ask(project: Project, use: ModelUse) -> Step:
    params = (
        use.served.params | {"max_tokens": 16} if use.served.model.startswith(LOCAL) else use.served.params
    )
    question = "Call ping." if use.tools else "Reply with the word ok."
    request = Request(use.served.model, [{"role": "user", "content": question}], use.tools, params)
    async with open_model(project, use.served) as model:
        try:
            async with asyncio.timeout(_SECONDS):
                return await model.complete(request)
        except TimeoutError:
            raise ProviderError(f"No reply in {_SECONDS} s. Check the server and base_url.") from None
        except RefusedRequest as refusal:
            if refusal.parameter:
                raise RatchetError(
                    f"{refusal} It is set at {use.params_setting}.{refusal.parameter}."
                ) from None
            raise ProviderError(f"{refusal} The model is set by {use.model_setting}.", refusal.kind) from None
