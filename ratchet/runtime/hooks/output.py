"""A final answer that must fit a JSON Schema. The model is told what is wrong, twice at most."""

import json

from msgspec.structs import replace

from ratchet.llm import jsontext, schemas
from ratchet.records import Step
from ratchet.runtime.decisions import Correct, Decision, Respond, Stop
from ratchet.runtime.session import Ask, Hook, Session

MAX_CORRECTIONS = 2
_RULE = "Give your final answer as JSON that fits this schema, with no other text:"


def with_schema(system: str, schema: object) -> str:
    return f"{system}\n\n{_RULE}\n{json.dumps(schema)}".lstrip()


class StructuredOutput(Hook):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._schema = session.spec.output_schema or {}
        self._corrections = 0
        session.system = with_schema(session.system, self._schema)

    async def on_turn(self) -> None:
        self._corrections = 0

    async def on_model(self, model: str, proceed: Ask) -> Step:
        reply = await proceed(model)
        if reply.calls or "problem" in reply.data or "clarify" in reply.data:
            return reply
        try:
            self._answer(reply.content)
            return reply
        except ValueError as error:
            problem = f"Your answer does not fit the schema: {error}. Reply with the corrected JSON only."
        data = {**reply.data, "problem": problem, "off_schema": True}
        return replace(reply, error=reply.error or "unparseable", data=data)

    def _answer(self, text: str) -> str:
        """The one value in the text that fits, as clean JSON. A ValueError says what is wrong."""
        found = {json.dumps(value, ensure_ascii=False): value for value in jsontext.values(text)}
        problems = {clean: schemas.violations(self._schema, value) for clean, value in found.items()}
        fitting = [clean for clean, problem in problems.items() if not problem]
        if len(fitting) != 1:
            raise ValueError(
                "it has several values, and needs one" if fitting else problems[max(found, key=len)]
            )
        return fitting[0]

    def on_decision(self, decision: Decision) -> Decision:
        reply = self.session.history[-1]
        if isinstance(decision, Respond):
            return Respond(self._answer(decision.text))
        if isinstance(decision, Correct) and reply.data.get("off_schema"):
            self._corrections += 1
            if self._corrections > MAX_CORRECTIONS:
                return Stop("invalid_output", reply.content, decision.problem.rpartition(" Reply with")[0])
        return decision
