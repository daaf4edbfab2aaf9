"""What a file plainly says is read, or else the import says that it was not."""

import json

import pytest

from ratchet.llm.wire.results import result_error
from tests.recorder.reading import chat, read_file, read_one, results


def test_the_public_faults(shared):
    def read(name):
        episodes, problems = read_file(next((shared.parent / "faults").glob(f"trace-{name}.*")))
        assert problems == []
        return episodes

    assert [error for e in read("mcp-repr") for *_, error in results(e)] == ["tool_error"] * 2
    (typed,) = read("text-actions")
    assert [bool(error) for *_, error in results(typed)] == [True, False, True, False, False]
    assert (typed.steps[-2].error, typed.cost) == ("unparseable", 0.25)
    assert read("litellm-cost")[0].cost == 0.002
    assert read("utility-outcome")[0].outcome == "passed"


@pytest.mark.parametrize(
    ("content", "failed"),
    [
        ("CallToolResult(meta=None, content=[TextContent(type='text', text='no')], isError=True)", True),
        ("meta=None content=[TextContent(type='text', text='Say isError=True')] isError=False", False),
        ("[TextContent(type='text', text='Error: no such page', annotations=None)]", True),
        ("content='No.' name='f' tool_call_id='1' status='error'", True),
        ("content='All fine' name='f' tool_call_id='1'", False),
        ("{'content': [{'type': 'text', 'text': 'no'}], 'isError': True}", True),
        ("{'success': False, 'message': 'no'}", True),
        ("{'error': None, 'rows': []}", False),
        ('[{"type": "text", "text": "Error: no"}]', True),
        ('{"content": [{"type": "text", "text": "{\\"isError\\": true}"}], "isError": false}', True),
        ('{"exit_code": 1, "stdout": ""}', True),
        ('{"exit_code": 0, "stdout": "Error: a word"}', False),
        ("no\n[The command completed with exit code 2.]", True),
        ("Error: a word\n[Command finished with exit code 0]", False),
    ],
)
def test_errors_inside_wrapped_results(content, failed):
    assert bool(result_error(content)) == failed


def talk(*said):
    roles = ["user", "assistant"] * len(said)
    return {"messages": [{"role": role, "content": text} for role, text in zip(roles, said, strict=False)]}


@pytest.mark.parametrize(
    ("reply", "answer", "call"),
    [
        ("```bash\nmake\n```", "<returncode>2</returncode>", ("bash", {"command": "make"})),
        ("```\nmake\n```", "bash: make: command not found\nbash-$", ("bash", {"command": "make"})),
        (
            "<function=execute_bash>\n<parameter=command>make</parameter>\n</function>",
            "EXECUTION RESULT of [execute_bash]:\nno\n[Command finished with exit code 2]",
            ("execute_bash", {"command": "make"}),
        ),
        ('Thought: x\nAction: find\nAction Input: {"q": 1}', "Observation: Error: no", ("find", {"q": 1})),
    ],
)
def test_actions_written_as_text(tmp_path, reply, answer, call):
    assert results(read_one(tmp_path, talk("Go", reply, answer, "Sorry"))) == [(*call, answer, "tool_error")]


def test_code_in_an_ordinary_chat_is_no_call(tmp_path):
    assert read_one(tmp_path, talk("How do I list?", "```bash\nls\n```", "Thanks", "Bye")).calls() == []


CALL = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]}


@pytest.mark.parametrize(
    ("document", "warning"),
    [
        (talk("Go", '<invoke name="f"></invoke>', "ok", "Done"), "no tool call was recognised"),
        (talk("Go", "RUN ls", "Command output: a.txt", "Done"), "no tool call was recognised"),
        ({"messages": [CALL, {"role": "tool", "content": "GET /a gave HTTP 503"}]}, "no tool error"),
        ({"messages": [{"role": "Kunde", "content": "Hi"}]}, "user and assistant, not Kunde"),
        (chat("Hi", label="billing"), "neither passed nor failed"),
    ],
)
def test_what_was_not_recognised_gets_one_warning(write, document, warning):
    episodes, (said,) = read_file(*(write(name, json.dumps(document)) for name in ("a.json", "b.json")))
    assert len(episodes) == 2 and warning in said and "1 more file" in said


def test_a_role_with_spaces(tmp_path):
    assert read_one(tmp_path, {"messages": [{"role": " User ", "content": "Hi"}]}).input == "Hi"


def test_the_public_faults_of_other_producers(shared):
    def read(pattern):
        (episode,), problems = read_file(*sorted((shared.parent / "faults").glob(pattern)))
        assert problems == []
        return episode

    claude, smith, hands = read("claude-*"), read("langsmith-*"), read("openhands-default/**/*.json")
    assert (claude.outcome, claude.input_tokens, claude.output_tokens) == ("errored", 9, 80)
    assert (smith.outcome, smith.output, smith.model) == ("passed", "It left today.", "gpt-x")
    assert (smith.input_tokens, smith.cached_tokens, smith.meta["session"]) == (200, 160, "th1")
    assert (hands.cost, hands.input_tokens, hands.output_tokens, hands.stop) == (0.5, 100, 10, "loop")
    ran = ("code_interpreter", {"code": "print(2**8)"}, '{"outputs": [{"logs": "256"}]}', None)
    assert results(read("otel-server-tool.json")) == [ran]
