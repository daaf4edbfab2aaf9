import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.gating.file_changes import Change, git_patch, write_exact
from ratchet.optimizer.edits import Edit, Refused, apply
from ratchet.optimizer.proposals import apply as decisions
from ratchet.optimizer.proposals import proposals
from ratchet.optimizer.proposals.spec_changes import changes_for


def snapshot(folder):
    return {name: (folder / name).read_bytes() for name in ("ratchet.yaml", "prompts/system.md", "tools.py")}


def test_accept_only_adds_lines_and_revert_restores_the_bytes(optimized, cli, folder):
    config = folder / "ratchet.yaml"
    config.write_bytes(b"\xef\xbb\xbf# added later\r\n" + config.read_bytes().replace(b"\n", b"\r\n"))
    before = snapshot(folder)
    assert cli("proposals", "accept", optimized[:4], "--json").json["status"] == "accepted"
    after = config.read_bytes()
    head, mark, tail = before["ratchet.yaml"].partition(b"\r\n\r\n# Its evals.")
    assert after.startswith(head + b"\r\n  examples:")
    assert after.endswith(mark + tail)
    assert after.count(b"\n") == after.count(b"\r\n")
    assert "already accepted" in cli("proposals", "accept", optimized).err
    assert cli("proposals", "revert", optimized).status == 0
    assert snapshot(folder) == before
    assert [p["status"] for p in cli("proposals", "list", "--json").json] == ["reverted"]


@pytest.mark.parametrize(
    ("now", "undone"),
    [
        ("Help.\n- Always look the order up first.\n", False),
        ("Help.\n- Always look the parcel up first.\n", False),
        ("Help. Always look the order up first.\n", False),
        ("Help.\n", True),
        ("Help.\n- Sign off as the shop.\n", True),
    ],
)
def test_a_patch_that_was_reworded_is_not_reverted(write, now, undone):
    change = Change("Help.\n", "Help.\n- Always look the order up first.\n")
    assert proposals._undone(write("prompt.md", now), change) == undone


def test_git_applies_the_patch_with_the_same_result(optimized, cli, folder):
    patch = cli("proposals", "show", optimized, "--patch").out
    assert patch == (folder / "proposals" / optimized / "change.patch").read_text()
    before = snapshot(folder)
    subprocess.run(["git", "apply"], input=patch, text=True, check=True)
    by_git = snapshot(folder)
    subprocess.run(["git", "apply", "-R"], input=patch, text=True, check=True)
    cli("proposals", "accept", optimized)
    assert snapshot(folder) == by_git != before
    assert f"```diff\n{patch}```" in cli("proposals", "show", optimized, "--markdown").out


@pytest.mark.parametrize(
    ("file", "old", "new", "what"),
    [
        ("prompts/system.md", "shop", "store", "agent"),
        ("tools.py", "shipped", "lost", "tool source"),
        ("evals/shop.jsonl", "A0040", "B0040", "cases"),
        ("ratchet.yaml", "shop.jsonl}", "shop.jsonl, scorers: [{regex: x}]}", "scorers"),
    ],
)
def test_a_stale_proposal_is_refused_even_with_force(optimized, cli, folder, file, old, new, what):
    (folder / file).write_text((folder / file).read_text().replace(old, new))
    before = snapshot(folder)
    result = cli("proposals", "accept", optimized, "--force")
    assert (result.status, f"the {what} changed" in result.err, snapshot(folder)) == (2, True, before)


def test_edits_that_were_not_the_tested_ones_are_refused(optimized, cli, folder):
    record = folder / "proposals" / optimized / "proposal.json"
    record.write_text(record.read_text().replace("Where is", "Wherever is"))
    assert "not the ones that were tested" in cli("proposals", "accept", optimized).err
    record.write_text("{")
    assert "proposal.json is damaged" in cli("proposals", "list").err


def test_revert_never_overwrites_later_work(optimized, cli, folder):
    cli("proposals", "accept", optimized)
    with (folder / "ratchet.yaml").open("a") as file:
        file.write("# mine\n")
    assert cli("proposals", "revert", optimized).status == 2
    assert (folder / "ratchet.yaml").read_text().endswith("# mine\n")


def test_a_decision_acts_only_on_the_state_that_was_seen(optimized, folder):
    project = Project.load()
    seen = proposals.load(project, optimized).state
    decisions.reject(project, optimized, "no", seen=seen)
    before = snapshot(folder)
    with pytest.raises(RatchetError, match="has been rejected since you looked"):
        decisions.accept(project, optimized, seen=seen)
    assert snapshot(folder) == before
    seen = decisions.accept(project, optimized, seen=seen + 1).state
    decisions.revert(project, optimized, seen=seen)
    for decide in (decisions.revert, decisions.accept, decisions.reject):
        with pytest.raises(RatchetError, match="has been reverted since"):
            decide(project, optimized, seen=seen)
    assert snapshot(folder) == before


@pytest.mark.parametrize("then", ["accept", "reject", "revert"])
@pytest.mark.parametrize("later_work", ["", "# mine\n"])
def test_a_proposal_undone_by_git_is_not_stuck(optimized, cli, folder, then, later_work):
    cli("proposals", "accept", optimized)
    config = folder / "ratchet.yaml"
    config.write_text(later_work + config.read_text())
    assert cli("proposals", "list", "--json").json[0]["status"] == "accepted"
    subprocess.run(["git", "apply", "-R", f"proposals/{optimized}/change.patch"], check=True)
    assert cli("proposals", "list", "--json").json[0]["status"] == "reverted"
    assert cli("proposals", then, optimized, "--json").json["status"] == f"{then}ed"


def test_reverting_does_not_claim_to_reject_and_a_long_reason_is_kept(optimized, cli):
    cli("proposals", "accept", optimized)
    assert "may be proposed again" in cli("proposals", "revert", optimized).out
    cli("proposals", "reject", optimized, "--reason", "why " * 500 + "not")
    assert "why " * 500 + "not" in cli("proposals", "show", optimized).out


@pytest.mark.parametrize("damage", [b"{", b"[]", b'{"format": "x"}', b'{"format": 99}', b"\xff\xfe", b""])
def test_the_list_marks_the_stale_and_survives_the_damaged(optimized, cli, folder, damage):
    (folder / "proposals/broken").mkdir()
    (folder / "proposals/broken/proposal.json").write_bytes(damage)
    listed = cli("proposals", "list", "--json")
    assert [(p["id"], p["stale"]) for p in listed.json] == [(optimized, None)]
    assert "proposals/broken/proposal.json" in listed.err
    (folder / "prompts/system.md").write_text("Something else.")
    assert "open, stale" in cli("proposals", "list").out


def test_a_failed_write_changes_nothing(optimized, cli, folder, monkeypatch):
    def full_disk(path, text):
        if path.name == "proposal.json":
            raise OSError(28, "No space left on device", str(path))
        write_exact(path, text)

    before = snapshot(folder)
    monkeypatch.setattr(decisions, "write_exact", full_disk)
    assert "No space left" in cli("proposals", "accept", optimized).err
    assert snapshot(folder) == before


def test_an_accept_that_was_killed_halfway_is_undone_by_the_next_decision(
    optimized, cli, folder, monkeypatch
):
    before = snapshot(folder)
    with monkeypatch.context() as killed:
        killed.setattr(decisions, "_roll_back", lambda project: None)
        killed.setattr(
            decisions, "write_exact", lambda p, t: 1 / 0 if p.name == "proposal.json" else write_exact(p, t)
        )
        with pytest.raises(ZeroDivisionError):
            cli("proposals", "accept", optimized)
    assert snapshot(folder) != before
    assert cli("proposals", "reject", optimized).status == 0
    assert snapshot(folder) == before


LAYOUTS = [
    "# top\nagent:\n  model: m  # why\n  prompt: p.md\n\n# below\nsuites: {}\n",
    "agent: {model: m, prompt: p.md, params: {temperature: 1, top_p: 0.9}}  # why\n# below",
    "agent:\n    model: 'm'\n    prompt: p.md\n    params:\n        temperature: 1 # why\n    examples:\n"
    "    - input: old\n      output: |\n        two\n        lines\n    - {input: older, output: "
    "x}\n# below\n",
    "agent:\n  examples: [{input: older, output: x}]\n  descriptions:\n    t: {description: d}\n"
    "  model: m # why\n  limits:\n    max_steps: 15\n# below\n",
]
words = st.lists(
    st.sampled_from([*"ab :#-'\"{[\\\né中😀\t*&%", "null", "007", "\x85", "\u2028", "\x1b"]), max_size=6
).map("".join)
edits = st.one_of(
    st.builds(lambda rule: Edit("add_rule", "Be " + rule), words),
    st.builds(lambda a, b: Edit("add_example", {"input": a, "output": b}), words, words),
    st.builds(
        lambda v: Edit("add_example", {"input": "q", "calls": [{"name": "t", "arguments": {"k": v}}]}), words
    ),
    st.just(Edit("remove_example", {"input": "older", "output": "x"})),
    st.just(Edit("remove_example", {"input": "old", "output": "two\nlines\n"})),
    st.builds(lambda d, a: Edit("describe", d, "t", a), words | st.none(), st.sampled_from([None, "k"])),
    st.builds(lambda v: Edit("set", v, "params.temperature"), st.sampled_from([0, 0.5, 1e-7])),
    st.builds(lambda v: Edit("set", v, "limits.max_steps"), st.sampled_from([15, 30])),
    st.just(Edit("set", "no", "model")),
)
prompts = st.sampled_from(["One.", "One.\n", "\ufeff\nOne.\r\nTwo.\r\n\r\n", "# A\r\nOne.\nTwo.\r\n", ""])


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.sampled_from(LAYOUTS),
    st.sampled_from(["\n", "\r\n"]),
    prompts,
    st.lists(edits, min_size=1, max_size=4),
)
def test_any_patch_gives_exactly_the_tested_agent_and_reverses(
    tmp_path_factory, layout, newline, prompt, patch
):
    folder = tmp_path_factory.mktemp("patch")
    write_exact(folder / "ratchet.yaml", layout.replace("\n", newline))
    write_exact(folder / "p.md", prompt)
    project = Project.load(folder)
    wanted = apply(project.spec(), patch)
    changes = changes_for(project, wanted)
    if changes:
        diff = git_patch(project, changes).encode()
        subprocess.run(["git", "apply", "--whitespace=nowarn"], input=diff, cwd=folder, check=True)
        assert {name: (folder / name).read_bytes().decode() for name in changes} == {
            n: c.after for n, c in changes.items()
        }
    assert Project.load(folder).spec().hash == wanted.hash
    written = (folder / "ratchet.yaml").read_bytes().decode()
    assert "# why" in written
    assert "# below" in written
    assert written.count("\n") == written.count(newline)
    for name, change in changes.items():
        write_exact(folder / name, change.before)
    assert (folder / "p.md").read_bytes() == prompt.encode()
    assert (folder / "ratchet.yaml").read_bytes() == layout.replace("\n", newline).encode()


def test_a_value_shared_by_an_anchor_is_not_edited(write, folder):
    write("ratchet.yaml", "agent: {model: &m big}\noptimize: {models: [*m]}\n")
    project = Project.load(folder)
    with pytest.raises(Refused, match="anchors"):
        changes_for(project, apply(project.spec(), [Edit("set", "small", "model")]))
