"""Each prompt is checked against what running its source really gives."""

import json
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ratchet import RatchetError
from ratchet.llm.patching import Patch
from ratchet.source.folding import wrapped
from ratchet.source.imports import imported_files
from ratchet.source.prompts import Place, read, rewrite, strings, without
from ratchet.source.templates import unsafe_change
from ratchet.spec import AgentSpec

HEAD = "import inspect, string, textwrap\nshop, day = 'Café. Inc', 'Dec. 26'\n"
PYTHON = {
    "plain": 'P = "You route tickets for a shop."  # keep me\nSENT = P',
    "annotated": "P: str = 'You route tickets. It\\'s a shop.'\nSENT = P",
    "triple": 'P = """\nYou route tickets.\n\nBe "brief" é.\n"""\nSENT = P',
    "continued": 'P = """\\\nYou route tickets \\\nfor a shop.\n"""\nSENT = P.strip()',
    "pieces": 'P = (\n    "You route tickets. "  # why\n    "Be brief.\\n"\n    \'Say "hi".\'\n)\nSENT = P',
    "added": 'P = "You route tickets for " + shop + ". Be brief."\nSENT = P',
    "f-string": 'P = f"""You route tickets for {shop.upper()}.\nReply {{"a": 1}} on {day!s:>3}."""\nSENT = P',
    "format": 'P = "You route tickets, {shop}. Use {{\\n}}. On {day}."\nSENT = P.format(shop=shop, day=day)',
    "percent": 'P = "You route tickets for %(shop)s. Be brief."\nSENT = P % {"shop": shop}',
    "dollar": 'P = "You route tickets for $shop today."\nSENT = string.Template(P).substitute(shop=shop)',
    "dedent": 'P = textwrap.dedent("""\n    You route tickets.\n\n      Be it.\n    """).strip()\nSENT = P',
    "cleandoc": 'P = inspect.cleandoc("""You route tickets.\n    Be brief.\n    """)\nSENT = P',
    "raw": 'P = r"""You route tickets like \\d+."""\nSENT = P',
    "wrapped": 'é = "ü"; P = "You route tickets for a shop."\nSENT = "Intro. " + P + "\\nContext: x"',
}


def sent(source):
    exec(source.removeprefix("\ufeff"), names := {})
    return names["SENT"]


def in_flight(old, new, text):
    patch = Patch(AgentSpec(prompts={"p": old}), AgentSpec(prompts={"p": new}))
    applied = patch.apply({"messages": [{"role": "system", "content": text}]})
    assert applied.prompts == ("p",)
    return applied.body["messages"][0]["content"]


def edits_of(old):
    yield f'{old}\n\n- Say "no" to C:\\new, and don\'t guess.\n- Second rule.'
    yield old.replace("You route", "You sort and\nroute")
    yield f'{old} Say "no"'
    yield old.replace("You route tickets", "Tickets come")


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
@pytest.mark.parametrize("form", PYTHON)
def test_what_is_tried_in_flight_is_what_the_rewritten_source_sends(form, saved):
    source, place = saved(HEAD + PYTHON[form] + "\n"), Place("app.py", "P")
    old = strings(place.file, source)[place.name].strip()
    for new in edits_of(old):
        if form == "raw" and new.endswith('"'):
            with pytest.raises(ValueError, match="quoted"):
                rewrite(place, source, new)
            continue
        assert unsafe_change(old, new) is None
        after = rewrite(place, source, new)
        assert in_flight(old, new, sent(source)) == sent(after) != sent(source)
        assert after.count("#") == source.count("#")
        assert after.count("\r\n") in (0, after.count("\n"))
        assert without("app.py", after, ["P"]) == without("app.py", source, ["P"])


@settings(derandomize=True, max_examples=80, deadline=None)
@given(st.sampled_from(sorted(set(PYTHON) - {"raw"})), st.text("ab \n\"'\\é#", min_size=1, max_size=12))
def test_any_added_text_is_written_exactly_or_refused(form, added):
    source, place = HEAD + PYTHON[form], Place("app.py", "P")
    old = strings(place.file, source)[place.name].strip()
    new = old.replace("route", f"route{added}x")
    try:
        after = rewrite(place, source, new)
    except ValueError:
        assert form in ("dedent", "cleandoc")  # which blank a line of spaces
        assert " \n" in added
    else:
        assert sent(after) == in_flight(old, new, sent(source))


def test_a_longer_prompt_is_laid_out_a_line_at_a_time():
    source = 'bot = Agent(\n    name="Bot",\n    instructions="Help.",  # tone\n)\nP = "Sort."\n'
    assert rewrite(Place("a.py", "bot.instructions"), source, "Help.\n\n- Be kind.").splitlines()[2:4] == [
        '    instructions="Help.\\n\\n"',
        '        "- Be kind.",  # tone',
    ]
    assert rewrite(Place("a.py", "P"), source, "Sort.\nNow.").endswith('P = ("Sort.\\n"\n    "Now.")\n')


def test_a_long_addition_is_folded_like_the_other_pieces_and_needs_no_escapes():
    source = "P = (\n    f'You work for {shop or day}, and route '\n    'its tickets.'\n)\nSENT = P\n"
    added = "When the customer's order is late, and only then, say when it is due. " * 3
    old = strings("a.py", source)["P"]
    after = rewrite(Place("a.py", "P"), HEAD + source, old.replace(", and", f". {added}And"))
    assert sent(after) == f"You work for Café. Inc. {added}And route its tickets."
    assert max(map(len, after.splitlines())) <= 79
    assert after.splitlines()[4].startswith('    "') and after.count("\\") <= 1  # beside the placeholder


def test_new_wording_is_wrapped_only_in_a_prompt_that_is():
    prompt = (
        "Rules:\n- Look the order up before you say anything about it, and\n  quote its number. Be brief."
    )
    new = "Be brief. If the order is late, say when it is due, and offer to cancel it."
    assert wrapped(re.search("Be brief.", prompt), new) == new.replace("say when", "say\n  when")
    assert wrapped(re.search("Be brief.", prompt.replace("and\n ", "and")), new) == new


def test_strings_are_named_by_where_they_are():
    source = (
        "class Bot:\n    SYSTEM = 'one'\n    def ask(self, q):\n        'Asks.'\n"
        "        return create(messages=[{'role': 'system', 'content': 'two'}, {'content': f'Q: {q}'}])\n"
    )
    names = ["Bot.SYSTEM", "Bot.ask.__doc__", "Bot.ask.messages.content[1]", "Bot.ask.messages.content[2]"]
    assert [strings("a.py", source)[name] for name in names] == [
        "one",
        "Asks.",
        "two",
        "Q: {q}",
    ]
    with pytest.raises(RatchetError, match=r"no single string called SYSTEM\. Did you mean Bot\.SYSTEM"):
        read(Place("a.py", "SYSTEM"), source)
    with pytest.raises(RatchetError, match=r"Cannot read the strings in a\.py.*line 1"):
        read(Place("a.py", "P"), "P = (")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
@pytest.mark.parametrize(
    "declaration",
    [
        "const P = `You route tickets for ${shop}.\nBe \\`brief\\`.`;",
        "const P = \"You route tickets. \" +\n  'It\\'s \\u00e9.';",
        "const {P} = { // P: 'not this'\n  P: 'You route tickets // today.' };",
    ],
)
def test_javascript_strings(declaration):
    def run(source):
        script = f"const shop = 'A. B';\n{source}\nconsole.log(JSON.stringify(P))"
        return json.loads(subprocess.run(["node", "-e", script], capture_output=True, check=True).stdout)

    place = Place("app.mjs", "P")
    old = strings(place.file, declaration)[place.name]
    new = f'{old}\n- Say "no" to `x`, and don\'t guess.'
    assert run(rewrite(place, declaration, new)) == in_flight(old, new, run(declaration))


MOVED = "Sort each ticket by its topic. Reply with one word.\nYou work for {shop}. Think first."


@pytest.mark.parametrize(
    "written",
    [
        'f"""You work for {shop}.\nSort each ticket by its topic. Reply with one word."""',
        '(f"You work for {shop}.\\n" "Sort each ticket by its topic. Reply with one word.")',
        '"You work for " + shop + ".\\nSort each ticket by its topic. Reply with one word."',
    ],
)
def test_a_placeholder_is_still_filled_in_after_a_sentence_moves_past_it(written):
    after = rewrite(Place("app.py", "SENT"), f"{HEAD}SENT = {written}", MOVED)
    assert sent(after) == MOVED.format(shop="Café. Inc")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_a_javascript_prompt_that_is_filled_in_by_replace_stays_one_string():
    source = 'const P = "You work for {shop}. Sort each ticket.".replace("{shop}", "Us");'
    after = rewrite(Place("app.js", "P"), source, "You work for {shop}. Sort each ticket.\n- Be brief.")
    said = subprocess.check_output(["node", "-e", f"{after}\nconsole.log(P)"], text=True)
    assert said == "You work for Us. Sort each ticket.\n- Be brief.\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Help with {topic} now.", "Help now."),
        ("Help with {topic} now.", 'Help with {topic} now. Reply {"a": 1}'),
        ("Help with the shop.", "Help with the shop. {"),
        ("Help with %s now.", "Help with %s now, 100% of the time."),
        ("Answer this: {question}", "Answer this: {question}\n- Be brief."),
    ],
)
def test_edits_that_could_break_a_template_are_unsafe(old, new):
    assert unsafe_change(old, new)


def test_imports_are_followed_within_the_project(write, folder):
    write("app/__init__.py", "")
    write("app/main.py", "import json\nfrom . import tools\nfrom app.deep.x import y\nimport beside")
    write("app/tools.py", "def f():\n    from lib import rules")
    write("app/beside.py", "import app.main")
    write("app/deep/x.py", "from ..tools import f\ny = (")
    write("src/lib/rules.py", "")
    write("app/unused.py", "")
    write("web/app.js", "import a from './a.js'; const b = require('../b'); import 'openai'")
    write("web/a.ts", "")
    write("b/index.js", "")
    assert imported_files(folder, ["app/main.py", "web/app.js"]) == [
        *("app/__init__.py", "app/beside.py", "app/deep/x.py", "app/tools.py"),
        *("b/index.js", "src/lib/rules.py", "web/a.ts"),
    ]
