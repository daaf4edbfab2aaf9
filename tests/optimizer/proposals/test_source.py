import pytest

from ratchet.config import Project
from ratchet.optimizer.edits import Edit, Refused, apply
from ratchet.optimizer.proposals.spec_changes import changes_for, sources_of
from ratchet.records import ToolSchema

APP = '''\
ROUTER = """Pick a team for the ticket.

Ticket: {text}"""  # the order matters


def refund(order):
    """Refund an order.

    Args:
        order: The order's id.
    """


TOOLS = [{"name": "track", "description": "Track it.",
          "parameters": {"order": {"description": "The order's id."}}}]
llm = Chat(model="small", temperature=0.7)
'''
ORDER = {"properties": {"order": {"description": "The order's id."}, "note": {}}}
OFFERED = [ToolSchema("refund", "Refund an order.", ORDER), ToolSchema("track", "Track it.", ORDER)]


@pytest.fixture
def written(write, folder):
    """written(edits) gives the text of each file that changes."""
    write("app.py", APP)
    write("billing.md", "# Billing\nYou handle bills.\n")
    write(
        "ratchet.yaml",
        "agent: {command: [python, app.py], intercept: true, "
        "prompts: {router: 'app.py:ROUTER', billing: billing.md}}",
    )

    def run(*edits):
        project = Project.load(folder)
        located = [sources_of(project).located(edit, OFFERED) for edit in edits]
        return {name: c.after for name, c in changes_for(project, apply(project.spec(), located)).items()}

    return run


def test_rules_and_examples_become_prompt_text_before_the_input(written):
    example = {"input": "Money back?", "calls": [{"name": "refund", "arguments": {"order": {"id": 7}}}]}
    assert written(
        Edit("add_rule", "Refunds go to billing.", prompt="router"),
        Edit("add_example", {"input": "Hi", "output": '{"team": "none"}'}, prompt="router"),
        Edit("add_example", example, prompt="billing"),
    ) == {
        "app.py": APP.replace(
            "Ticket: {text}",
            "- Refunds go to billing.\n\nExample request: Hi\n"
            'Right response: the JSON object with team="none"\n\nTicket: {text}',
        ),
        "billing.md": "# Billing\nYou handle bills.\n\n# Further rules\n"
        "Example request: Money back?\nRight response: call refund(order=(id=7))\n",
    }


@pytest.mark.parametrize(
    ("edit", "old", "new"),
    [
        (Edit("describe", "Refund an order. Once.", "refund"), "an order.\n", "an order. Once.\n"),
        (Edit("describe", "Like A1.", "refund", "order"), "order: The order's id.", "order: Like A1."),
        (Edit("describe", 'Like "A1".', "track", "order"), '"The order\'s id."', r'"Like \"A1\"."'),
        (Edit("set", 0.1, "params.temperature"), "=0.7", "=0.1"),
        (Edit("set", "large", "model"), '"small"', '"large"'),
    ],
)
def test_descriptions_and_settings_change_where_they_are_written(written, edit, old, new):
    assert written(edit) == {"app.py": APP.replace(old, new)}


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (Edit("describe", "Optional.", "refund", "note"), "not written out"),
        (Edit("set", 0.9, "params.top_p"), "one plain value"),
        (Edit("set", 0.7, "params.temperature"), "unchanged"),
        (Edit("add_example", {"input": "Hi", "output": "Hello"}), "agent.prompts"),
        (Edit("add_rule", "Fill in {name}.", prompt="router"), "placeholders"),
        (Edit("add_rule", "Be kind.", prompt="other"), "agent.prompts"),
    ],
)
def test_what_cannot_be_written_back_is_refused(written, edit, why):
    with pytest.raises(Refused, match=why):
        written(edit)
