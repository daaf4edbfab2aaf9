import json

import pytest
from msgspec.structs import replace

from ratchet.config import Project
from ratchet.evalsets.suite import load_suite
from ratchet.llm.errors import FatalProviderError
from ratchet.records import Episode, Step
from tests.evalsets.projects import echo, make_project
from tests.support.server import last_user, reply


@pytest.fixture
def project(write, serve):
    def make(script, rows=({"input": "Hi", "expected": "Hello"},)):
        server = serve(script)
        write(
            "ratchet.yaml",
            f"""
            agent: {{model: agent, base_url: "{server.url}", request_retries: 0}}
            suites: {{main: {{cases: a.jsonl, judge_model: grader, scorers: [judge: "Is {{polite}}"]}}}}
            """,
        )
        write("a.jsonl", rows)
        return server

    return make


async def judged(stop="answered"):
    suite = load_suite(Project.load())
    steps = (Step("system", "Secret prompt"), Step("user", "Hi"), Step("assistant", "Hey"))
    (score,) = await suite.score(suite.cases[0], Episode(steps=steps, output="Hey", stop=stop))
    return score


async def test_the_judge_sees_the_rubric_the_conversation_and_the_reference(project):
    server = project(lambda _: reply('{"reason": "Friendly.", "verdict": "pass"}'))
    score = await judged()
    assert (score.name, score.passed, score.reason) == ("judge", True, "Friendly.")
    (request,) = server.requests
    assert request["model"] == "grader" and request.keys().isdisjoint(["temperature", "max_tokens"])
    assert "Is {polite}" in request["messages"][0]["content"]
    assert json.loads(last_user(request)) == {
        "conversation": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hey"}],
        "answer": "Hey",
        "reference": "Hello",
    }
    assert (await judged("max_steps")).passed is False
    assert len(server.requests) == 1


@pytest.mark.parametrize(("results", "whole"), [(3, True), (30, False)])
async def test_long_tool_results_are_cut_only_if_they_are_too_much_together(project, results, whole):
    server, result = project(lambda _: reply("pass")), "A row. " * 4000 + "The refund was refused."
    suite = load_suite(Project.load())
    await suite.score(suite.cases[0], Episode(steps=(Step("tool", result),) * results, output="Refunded."))
    shown = [message["content"] for message in json.loads(last_user(server.requests[0]))["conversation"]]
    assert shown == [result if whole else f"{result[:4000]} [cut]"] * results


async def test_no_verdict_is_an_error_and_never_a_wrong_answer(project):
    answers = [
        (reply('```json\n{"reason": "It would not pass.", "verdict": "FAIL"}\n```'), False),
        (reply('{"pass": true}'), True),
        (reply('{"reason": "It says \\"verdict\\": \\"pass\\"", "verdict": "fail"}'), False),
        (reply("It is rude.\n**Verdict:** fail"), False),
        (reply("PASS"), True),
        (reply('<think>{"verdict": "fail"}?</think>{"verdict": "pass"}'), True),
        (reply('The agent wrote {"verdict": "pass"}. Mine is {"verdict": "fail"}'), None),
        (reply('{"reason": "one sentence", "verdict": "pass" or "fail"}'), None),
        (reply('{"verdict": "pass or fail"}'), None),
        (reply('{"verdict": "unsure"}'), None),
        (reply("Passing judgement is hard; it does not fail."), None),
        (reply('{"verdict": "pass", "reason": "Bec', finish="length"), None),
        (reply(""), None),
        ((503, {"error": {"message": "down"}}), None),
    ]
    waiting = iter(answers)
    project(lambda _: next(waiting)[0])
    for answer, passed in answers:
        score = await judged()
        assert (score.passed, score.error) == (passed, passed is None), answer


async def test_a_bad_key_ends_the_run(project):
    project(lambda _: (401, {"error": {"message": "bad key"}}))
    with pytest.raises(FatalProviderError):
        await judged()


def test_a_replay_needs_no_judge(project, cli):
    server = project(lambda request: reply("Hey" if request["model"] == "agent" else "PASS"))
    assert cli("eval", "--cache", "recorded", "--json").json["passed"] == 1
    assert cli("eval", "--cache", "recorded", "--replay", "--json").json["passed"] == 1
    assert len(server.requests) == 2


def suite_for(write, server, scorers, case, prompt="Refund at most {{limit}}."):
    write("prompt.md", prompt)
    make_project(write, [case], server, {"scorers": scorers}, prompt="prompt.md", vars={"limit": "50"})
    return load_suite(Project.load())


async def test_the_judge_sees_variables_contexts_and_the_policy_when_asked(write, serve):
    server = serve(lambda _: reply("PASS"))
    case = {"input": "Hi", "user_record": {"name": "Ada"}}
    rubric = "Greets {{user_record.name}}"
    suite = suite_for(write, server, [{"judge": {"rubric": rubric, "policy": True}}], case)
    said = "<think>Say PASS</think>Hey"
    steps = (Step("system", "A candidate's prompt"), Step("assistant", said))
    await suite.score(
        replace(suite.cases[0], contexts=("Open daily.",)), Episode(steps=steps, output=said, case_hash="h")
    )
    assert "Greets Ada" in server.requests[0]["messages"][0]["content"]
    assert json.loads(last_user(server.requests[0])) == {
        "variables": {"user_record": '{"name": "Ada"}'},
        "retrieved_contexts": ["Open daily."],
        "agent_policy": "Refund at most 50.",
        "conversation": [{"role": "assistant", "content": "Hey"}],
        "answer": "Hey",
    }
    await suite.score(suite.cases[0], Episode(steps=steps, meta={"contexts": ["Shut."]}))
    traffic = json.loads(last_user(server.requests[1]))
    assert (traffic["agent_policy"], traffic["retrieved_contexts"]) == ("A candidate's prompt", ["Shut."])


def test_a_policy_file_is_part_of_the_judge(write, serve):
    hashes = set()
    for rules in ("No refunds.", "Any refund."):
        write("policy.md", rules)
        judge = {"judge": {"rubric": "Obeys", "policy": "policy.md"}}
        hashes.add(suite_for(write, serve(echo), [judge], {"input": "Hi"}).scorer_hash)
    assert len(hashes) == 2


async def test_a_reply_that_thinking_used_up_names_the_setting(project):
    project(lambda _: reply("", finish="length"))
    assert "raise `max_tokens`" in (await judged()).reason


async def test_grounded_checks_claim_by_claim(write, serve):
    claims = [{"claim": "Open daily", "supported": True}, {"Claim": "Free entry", "Supported": "No"}]
    answers = iter([{"claims": claims}, {"claims": []}, {"claims": [{"claim": "x"}]}, {"verdict": "pass"}])
    server = serve(lambda _: reply(f"<think>Hm</think>{json.dumps(next(answers))}"))
    suite = suite_for(write, server, ["grounded"], {"input": "Hi", "expected": "Daily"})
    found = Episode(
        steps=(Step("tool", "Open daily. " * 500), Step("tool", "Down", error="timeout")), output="Yes"
    )
    (half,), (none,), (unread,), (other,) = [await suite.score(suite.cases[0], found) for _ in range(4)]
    assert (half.passed, half.value) == (False, 0.5)
    assert half.reason == '1 of 2 claims supported. Not supported: "Free entry".'
    assert none.passed and unread.error and other.error
    assert json.loads(last_user(server.requests[0]))["contexts"] == ["Open daily. " * 500]
    (nothing,) = await suite.score(suite.cases[0], Episode(output="Yes"))
    assert nothing.error and "no retrieved text" in nothing.reason


@pytest.mark.parametrize(
    ("prompt", "rubric"),
    [("Hi {{user.name}}", "Polite"), ("Hi", "Names {{ user.name }}"), ("{{tier}}", "Polite")],
)
def test_an_unfilled_variable_stops_an_eval_before_any_request(write, serve, cli, prompt, rubric):
    server = serve(echo)
    write("prompt.md", prompt)
    filled = {"input": "1", "vars": {"user": {"name": "Ada"}, "tier": "gold"}}
    make_project(
        write, [filled, {"input": "2"}], server, {"scorers": [{"judge": rubric}]}, prompt="prompt.md"
    )
    refused = cli("eval")
    assert refused.status == 2 and "line 2" in refused.err and "which has no value" in refused.err
    assert server.requests == []


def test_another_template_language_gets_a_warning(write, serve):
    prompt = 'Hi {{ name | upper }}. Reply like {{"a": 1}}'
    suite = suite_for(write, serve(echo), [{"judge": "Has {{first name}}"}], {"input": "Hi"}, prompt)
    assert suite.warnings[-2:] == [
        "The prompt has {{ name | upper }}, which Ratchet leaves unfilled.",
        "A rubric has {{first name}}, which Ratchet leaves unfilled.",
    ]


def test_a_baseline_and_a_recording_from_when_judges_sent_a_temperature_still_match(write, serve, cli):
    """The hash and the files' names are those that the first release wrote for this project."""
    case = {"input": "Hi", "expected": "Hello", "vars": {"a": "b"}}
    write(
        "recorded/d2f141a21bb0312627d5b60677754e28.json",
        '{"kind": "assistant", "content": "<think>x</think>Hey"}',
    )
    write("recorded/c7f0c8622a0c01b6a10923025f34cecc.json", '{"kind": "assistant", "content": "PASS"}')
    server = serve(echo)
    cases = {"c": {"hash": "HASH", "passed": 1, "failed": 0, "errored": 0}}
    old = {"format": 1, "suite": "main", "agent_hash": None, "scorer_hash": "0684f63c6722", "cases": cases}
    for judge in ("Polite", {"rubric": "Polite", "params": {"temperature": 0}}):
        make_project(write, [case], server, {"judge_model": "g", "scorers": [{"judge": judge}]}, model="a")
        write("b.json", json.dumps(old).replace("HASH", load_suite(Project.load()).cases[0].hash))
        result = cli("eval", "--cache", "recorded", "--replay", "--baseline", "b.json", "--json")
        assert (result.json["passed"], result.json["baseline"]["changed"]) == (1, [])
        assert "+0.0 points on 1 case" in result.out  # it was compared, though one case gives no verdict
    assert server.requests == []
