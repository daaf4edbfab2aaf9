"""pydantic-evals datasets: `cases` with `inputs`, and evaluators for one case or for all."""

from typing import Any

from ratchet.evalsets.loaders.fields import as_text, show
from ratchet.evalsets.loaders.rows import BadValue, Row, Source


def is_pydantic_evals(row: Row) -> bool:
    return "inputs" in row.fields and "input" not in row.fields and "expected" not in row.fields


def convert(fields: dict[str, Any], source: Source) -> dict[str, Any]:
    inputs = fields.get("inputs")
    evaluators = [fields.get("evaluators") or [], source.shared.get("evaluators") or []]
    if not all(isinstance(listed, list) for listed in evaluators):
        raise BadValue("`evaluators` should be a list")
    own = {key: value for key, value in fields.items() if key not in ("name", "inputs", "evaluators")}
    if isinstance(inputs, dict):
        own["vars"] = inputs
        inputs = next(iter(inputs.values())) if len(inputs) == 1 else inputs
    scorers = [_scorer(evaluator, source) for listed in evaluators for evaluator in listed]
    text = None if inputs is None else as_text(inputs)
    return {"id": fields.get("name"), "input": text, "scorers": list(filter(None, scorers)), **own}


def _scorer(evaluator: Any, source: Source) -> dict[str, Any] | None:
    name, given = (
        next(iter(evaluator.items()), ("", None)) if isinstance(evaluator, dict) else (evaluator, None)
    )
    first = {"LLMJudge": "rubric", "MaxDuration": "seconds"}.get(str(name), "value")
    options = given if isinstance(given, dict) and first in given else {first: given}
    value = options[first]
    if name == "EqualsExpected":
        return {"exact": {"strict": True}}
    if name == "Equals" and value is not None:
        return {"exact": {"value": value, "strict": True}}
    if name == "Contains" and isinstance(value, str):
        return {"contains": {"value": value, "strict": options.get("case_sensitive", True)}}
    if name == "LLMJudge":
        if options.get("model"):
            source.warn(
                "model", f"{source.name}: LLMJudge's `model` is not used; the suite's judge_model is."
            )
        return {"judge": {"rubric": value}}
    if name == "MaxDuration":
        return {"budget": {"seconds": value}}
    if name == "IsInstance":
        source.warn(name, f"{source.name}: IsInstance was left out, because an answer here is always text.")
        return None
    raise BadValue(f"the evaluator {show(evaluator)} is not supported. Replace it with a `python` scorer")
