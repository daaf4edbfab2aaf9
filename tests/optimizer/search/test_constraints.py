import pytest

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.evalsets.suite import load_suite
from ratchet.optimizer.edits import Edit, Refused
from ratchet.optimizer.search.constraints import Constraints
from ratchet.records import Episode, Step
from tests.support.shop import shop_cases, write_shop

PROMPT = (
    "Help {{customer}} in {language}.\n\n# Tone\nBe kind.\n\n# Policy\nNo refunds.\n```sh\n# a "
    "comment\n```\n## Detail\nNever.\n"
)
HELD_OUT = [
    {
        "input": "Could you tell me whether the blue kettle that I ordered last week has left yet?",
        "expected": "x",
    },
    {"input": "我的订单在哪里", "expected": "y"},
    {"input": "hi", "expected": "Welcome to the kettle emporium"},
]


def constraints_for(folder, frozen="[Policy]"):
    cases = shop_cases() + [case | {"split": "holdout"} for case in HELD_OUT]
    write_shop(folder, "http://127.0.0.1:9/v1", cases, f"optimize: {{frozen: {frozen}, max_growth: 200}}\n")
    (folder / "prompts/system.md").write_text(PROMPT)
    project = Project.load(folder)
    return Constraints(project, project.spec(), load_suite(project))


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (Edit("replace_text", "them", "{{customer}}"), "drops the template variable customer"),
        (Edit("replace_text", "", " in {language}"), "drops the template variable language"),
        (Edit("add_rule", "Greet {{name}}."), "adds the template variable name"),
        (Edit("replace_text", "Sometimes.", "Never."), "Policy, which is frozen"),
        (Edit("replace_text", "# Rules", "# Policy"), "Policy, which is frozen"),
        (Edit("replace_text", "x", "not there"), "exactly once"),
        (Edit("add_rule", "Ask: WHERE is my  order A0030"), "holdout text"),
        (Edit("add_rule", "Say whether the blue kettle that I ordered last week is in"), "holdout text"),
        (Edit("describe", "例如我的订单在哪里。", "find_order"), "holdout text"),
        (Edit("add_rule", "Say: welcome to the kettle emporium!"), "holdout text"),
        (Edit("add_example", {"input": "Hi!", "output": "z"}), "holdout text"),
        (Edit("add_rule", "word " * 50), "max_growth"),
        (Edit("describe", "Anything.", "no_such_tool"), "unchanged"),
        (Edit("describe", "Anything.", "find_order", "no_such_argument"), "unchanged"),
        (Edit("describe", "Look up an order.", "find_order"), "unchanged"),
        (Edit("set", 10_000, "limits.max_steps"), "limits.max_steps"),
    ],
)
def test_refused(folder, edit, why):
    constraints = constraints_for(folder)
    with pytest.raises(Refused, match=why):
        constraints.check_edit(edit)
        constraints.candidate([edit])


@pytest.mark.parametrize(
    "edit",
    [
        Edit("add_rule", "Say hi to each customer."),
        Edit("replace_text", "Be brief.", "Be kind."),
        Edit("add_example", {"input": "Where is my order A0003?", "output": "Here."}),
        Edit("describe", "Like A0001.", "find_order", "order_id"),
        Edit("set", 20, "limits.max_steps"),
    ],
)
def test_allowed(folder, edit):
    constraints = constraints_for(folder)
    constraints.check_edit(edit)
    assert constraints.candidate([edit]).edits == (edit,)


def test_a_frozen_section_that_does_not_exist_is_an_error(folder):
    with pytest.raises(RatchetError, match="'Polcy', which is not a heading"):
        constraints_for(folder, "[Polcy]")


def test_held_out_text_is_known_in_its_redacted_form_too(folder):
    hidden = {"input": "Charge card 4111111111111111 again", "expected": "x", "split": "holdout"}
    hidden["vars"] = {"note": "pays by the month"}
    write_shop(folder, "http://127.0.0.1:9/v1", [*shop_cases(), hidden], "store: {redact: ['\\d{16}']}\n")
    project = Project.load(folder)
    constraints = Constraints(project, project.spec(), load_suite(project))
    assert constraints.held_out.is_request("Charge card [REDACTED] again")
    assert constraints.held_out.found_in("If she pays by the month, say so.")
    with pytest.raises(Refused, match="quotes redacted text"):
        constraints.check_edit(Edit("add_example", {"input": "Refund [REDACTED]", "output": "Done."}))


SAID = "Since my husband Obadiah left I cannot pay for parcel ZX4471, so write to pat@mail.com"


def after_traffic(folder, allowed):
    cases = [*shop_cases(), {"from_traffic": True, "input": "Howdy", "expected": "x", "split": "train"}]
    write_shop(folder, "http://127.0.0.1:9/v1", cases, f"optimize: {{quote_traffic: {allowed}}}\n")
    project = Project.load(folder)
    constraints = Constraints(project, project.spec(), load_suite(project))
    found = Step("tool", "the flat above the old bakery on the left side of the square")
    constraints.learn([Episode(steps=(Step("user", SAID), found, Step("user", "stop charging me")))])
    return constraints


@pytest.mark.parametrize(
    "edit",
    [
        Edit("add_example", {"input": SAID, "output": "billing"}),
        Edit("add_example", {"input": "Howdy", "output": "billing"}),
        Edit("add_rule", 'Be gentle if told "left, I cannot pay for parcel".'),
        Edit("add_rule", "Billing is for: stop charging me."),
        Edit("add_rule", "Billing is for requests that mention obadiah or pay."),
        Edit("describe", "Such as ZX4471.", "find_order"),
        Edit("add_rule", "Copy in pat@mail.com."),
        Edit("add_rule", "Deliver to the flat above the old bakery on the left."),
    ],
)
def test_traffic_is_quoted_only_if_allowed(folder, edit):
    with pytest.raises(Refused, match="quote_traffic"):
        after_traffic(folder, "false").check_edit(edit)
    allowing = after_traffic(folder, "true")
    allowing.check_edit(kept := allowing.trimmed(edit))
    assert "pat@mail.com" not in str(kept.value)


def test_a_pool_keeps_only_written_cases_and_a_general_rule_is_allowed(folder):
    constraints = after_traffic(folder, "false")
    constraints.check_edit(Edit("add_rule", "If the user cannot pay for a parcel, offer a plan."))
    pool = [{"input": text, "output": "x"} for text in (SAID, "Howdy", "Is the shop open?")]
    assert constraints.trimmed(Edit("retrieve", {"examples": pool})).value == {"examples": pool[2:]}


@pytest.mark.parametrize(
    ("reason", "kept"), [("It refuses people in debt.", True), ("It upset Obadiah.", False)]
)
def test_a_reason_that_quotes_traffic_is_dropped_and_its_edit_kept(folder, reason, kept):
    edit = after_traffic(folder, "false").trimmed(Edit("add_rule", "Offer a plan.", reason=reason))
    assert (edit.value, edit.reason) == ("Offer a plan.", reason if kept else "")
