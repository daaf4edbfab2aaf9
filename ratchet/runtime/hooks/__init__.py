"""Optional behaviours, one to a file. An agent gets only those that its settings and tools call for."""

from ratchet.runtime.hooks.approval import Approval
from ratchet.runtime.hooks.breaker import Breaker
from ratchet.runtime.hooks.cache import ResultCache
from ratchet.runtime.hooks.clarification import Clarification
from ratchet.runtime.hooks.compaction import Compaction
from ratchet.runtime.hooks.first_call import FirstCall
from ratchet.runtime.hooks.idempotency import OnlyOnce
from ratchet.runtime.hooks.journaling import Journaling
from ratchet.runtime.hooks.output import StructuredOutput
from ratchet.runtime.hooks.oversize import Oversize
from ratchet.runtime.hooks.permissions import Withholding
from ratchet.runtime.hooks.progress import Progress
from ratchet.runtime.hooks.recall import Recall
from ratchet.runtime.hooks.retry import Retry
from ratchet.runtime.hooks.routing import Cascade, Fallback
from ratchet.runtime.session import Hook, Session


def hooks_for(session: Session) -> list[type[Hook]]:
    """Outermost first. On a resume, the hooks above `Journaling` run again and those below it do not."""
    spec, rules, tools = session.spec, session.spec.permissions, session.tools.values()
    wanted: list[tuple[type[Hook], object]] = [
        (Withholding, rules.allow is not None or rules.deny or any(tool.needs for tool in tools)),
        (FirstCall, spec.stop_at_first_call),
        (Progress, spec.limits.max_stalled_steps),
        (Recall, spec.memory),
        (Compaction, spec.context),
        (Oversize, tools),
        (Approval, rules.approve or "approval" in spec.may_ask),
        (OnlyOnce, any(tool.schema.mutates for tool in tools)),
        (Journaling, session.episode.journal),
        (Cascade, spec.cheap_model),
        (Fallback, spec.fallback_model),
        (StructuredOutput, spec.output_schema is not None),
        (Clarification, "clarification" in spec.may_ask),
        (ResultCache, spec.tool_cache_seconds),
        (Breaker, spec.circuit_breaker),
        (Retry, spec.limits.tool_retries and any(tool.idempotent for tool in tools)),
    ]
    return [hook for hook, needed in wanted if needed]
