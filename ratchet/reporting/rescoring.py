"""What `rescore` is about to do, and what it did."""

from collections.abc import Iterator
from typing import Any

from ratchet.evalsets.running.rescoring import Expected, Rescoring
from ratchet.reporting.amounts import estimated_cost
from ratchet.reporting.summary import summary_line
from ratchet.text import money, plural


def estimate_line(expected: Expected) -> str:
    calls = f"{plural(expected.judges.requests, 'judge call')} for {plural(expected.episodes, 'episode')}"
    done = f" ({expected.already_judged:,} were judged before)" if expected.already_judged else ""
    return f"Estimate: {calls}{done}, {estimated_cost(expected.judges)}."


def estimate_document(expected: Expected) -> dict[str, Any]:
    counts = {"episodes": expected.episodes, "already_judged": expected.already_judged}
    judges = expected.judges
    return counts | {"judge_calls": judges.requests, "input_tokens": judges.input_tokens, "cost": judges.cost}


def warnings(rescoring: Rescoring) -> Iterator[str]:
    for why, count in rescoring.skipped.most_common():
        yield f"{plural(count, 'episode')} kept old scores: {why}."
    if rescoring.is_sample and (outdated := rescoring.outdated()):
        yield (
            f"Warning: outside the sample, {plural(outdated, 'episode')} kept earlier scores, so the whole "
            "run's pass rate mixes two sets of scorers. Go by the sample's, or rescore the whole run."
        )


def result_lines(rescoring: Rescoring) -> list[str]:
    run, first, again = rescoring.run, rescoring.first_scored, rescoring.rescored - rescoring.first_scored
    said = [f"Scored {plural(first, 'episode')} for the first time."] if first else []
    if again:
        changed = plural(rescoring.changed - first, "outcome")
        said.append(f"Rescored {plural(again, 'episode')}; {changed} changed.")
    if spent := rescoring.asker.spent:
        said.append(f"Judges cost {money(spent, 2)}.")
    scope = f", in a random sample of its {plural(rescoring.total, 'episode')}" if rescoring.is_sample else ""
    return [" ".join(said), f"Run {run.title}{scope}: {summary_line(rescoring.summary)}"]


def result_document(rescoring: Rescoring, expected: Expected) -> dict[str, Any]:
    return {
        "run_id": rescoring.run.id,
        **rescoring.summary.to_dict(),
        "rescored": rescoring.rescored,
        "changed": rescoring.changed,
        "first_scored": rescoring.first_scored,
        "skipped": rescoring.skipped.total(),
        "sampled_from": rescoring.total if rescoring.is_sample else None,
        "spent": rescoring.asker.spent,
        "estimate": estimate_document(expected),
    }
