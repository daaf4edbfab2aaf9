"""A proposal's description for a pull request. The model is scripted, and shows no real gain."""

import re

import pytest
from markdown_it import MarkdownIt
from msgspec.structs import replace

from ratchet.config import Project
from ratchet.optimizer.proposals.proposals import Target, load
from ratchet.reporting.proposal_readme import readme
from ratchet.reporting.verdict import prose
from ratchet.reporting.verdict_wording import headline
from ratchet.stats.slice_drops import Slice


@pytest.fixture
def proposal(optimized):
    return load(Project.load(), optimized)


def test_it_has_the_problem_an_example_the_diff_the_evidence_and_the_risk(proposal, folder):
    text = (folder / "proposals" / proposal.id / "README.md").read_text()
    assert re.findall("^### (.*)", text, re.MULTILINE) == ["Problem", "Change", "Evidence", "Risk"]
    assert "The agent fails 75% of 24 held-out cases." in text
    assert re.search(r"Example: Where is my order (A\d+)\?\nBefore:  It is prob.*\nAfter: .*\1", text)
    assert all(part in text for part in ("```diff\n--- ", "**Better by at least", "at most 5%"))


def test_it_stays_one_screen_with_no_backslash(proposal):
    large = replace(
        proposal,
        diff="+a line\n" * 500,
        slices=tuple(Slice(f"expected card_lost_{n}", 9, 1, 0.9, 0.5, False) for n in range(40)),
        targets=tuple(Target(str(n), "Did not call `find_order`", n, 5, 0) for n in range(20)),
    )
    text = readme(large)
    assert (len(list(filter(None, text.splitlines()))) <= 45, "\\" in text) == (True, False)
    assert all(part in text for part in ("`find_order` (19 in", "card_lost_0", "All 500 lines"))


@pytest.mark.parametrize(
    "text", ["_a_ __b__ c_d_e", "`a` <b> `<c>` [d](e)", "``a`` \\`b` *c* `d", "# a `b`` http://c.org ![d](e)"]
)
def test_users_text_stays_text(text):
    page = MarkdownIt().render(prose(text))
    assert set(re.findall(r"<(\w+)", page)) <= {"p", "code"}


@pytest.mark.parametrize(("tokens", "said"), [(150, False), (160, True), (None, False)])
def test_tokens_that_grow_by_over_half_are_told_beside_the_verdict(proposal, tokens, said):
    grown = replace(
        proposal, base=replace(proposal.base, tokens=100), new=replace(proposal.new, tokens=tokens)
    )
    assert headline(grown).endswith("An episode takes 60% more tokens (100 to 160).") == said
    assert ("more tokens" in headline(grown)) == said


def test_a_small_cost_has_no_exponent(proposal):
    cheap = replace(proposal, base=replace(proposal.base, cost=8.75e-5), new=replace(proposal.new, cost=1e-4))
    assert "0.0000875 before, 0.0001 after" in readme(cheap)
