"""Judges' replies in a cache that was recorded when a judge was asked with less, and at temperature 0."""

import json
import shutil
from typing import TYPE_CHECKING, Any

from ratchet.agents.cache import Meter
from ratchet.evalsets.scorers.base import Attempt
from ratchet.evalsets.scorers.judge import Judge
from ratchet.llm.models import question
from ratchet.variables import variable_names

if TYPE_CHECKING:
    from ratchet.evalsets.suite import Suite


def upgrade_replies(meter: Meter, suite: "Suite", attempt: Attempt) -> None:
    """Copy each reply that the episode's judges are about to ask for to its present name."""
    if not meter.cache or meter.cache.mode == "refresh":
        return
    for judge in suite.scorers(attempt.case).values():
        if isinstance(judge, Judge) and not (judge.policy or variable_names(judge.rubric)):
            asked = judge.question(attempt)
            now = meter.path(meter.cache, question(judge.served, *asked))
            then = question(judge.model_name, asked.system, _material(attempt), **first_params(judge))
            if not now.exists() and (recorded := meter.path(meter.cache, then)).exists():
                shutil.copyfile(recorded, now)


def first_params(judge: Judge) -> dict[str, Any]:
    return judge.params if "params" in judge.model_fields_set else {"temperature": 0}


def _material(attempt: Attempt) -> str:
    said = []
    for step in attempt.episode.steps:
        if step.kind == "event" or step.data.get("subagent") or (step.kind == "system" and not step.given):
            continue
        is_long = step.kind == "tool" and len(step.content) > 4000
        content = f"{step.content[:4000]} [cut]" if is_long else step.content
        calls = [{"name": call.name, "arguments": call.arguments} for call in step.calls]
        said.append({"role": step.kind, "content": content} | ({"calls": calls} if calls else {}))
    reference = {} if attempt.case.expected is None else {"reference": attempt.case.expected}
    material = {"conversation": said, "answer": attempt.episode.output or "", **reference}
    return json.dumps(material, ensure_ascii=False, indent=1)
