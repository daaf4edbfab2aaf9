"""Prompts in YAML, JSON, TOML and Jinja files."""

import json
import random
import tomllib

import jinja2
import pytest
from ruamel.yaml import YAML

from ratchet.config import Project
from ratchet.errors import RatchetError
from ratchet.llm.patching import Patch
from ratchet.optimizer.edits import Edit, apply
from ratchet.optimizer.proposals.spec_changes import changes_for
from ratchet.source import prompts
from ratchet.source.discovery import find_prompts
from ratchet.source.prompts import Place
from ratchet.spec import AgentSpec

CREW = """\
# The crew
desk:
  role: Order desk   # short
  goal: 'Answer the customer''s question'
  backstory: >
    You work at the order desk of {shop}. You look orders up
    and answer briefly.

    Never guess.

  rules: &rules |-  # shared
    Rules:
      - Be kind.
    Sign off.
  retries: 3
night: {rules: *rules, note: "Caf\\u00e9 hours\\nare short"}
messages:
  - content: Say hello
      to the customer
"""
SETTINGS = '''\
# it's a "comment"
same = "Be brief."
[desk]
short = "Be brief."  # keep
raw = 'Use C:\\temp only.'
long = """
You work at the desk. \\
  Answer briefly.
Never guess.
"""
[[tasks]]
text = \'\'\'
Do it.
Then stop.\'\'\'
'''
DATA = '{\n\t"Be brief.": "Be brief.",\n\t"desk": {"prompt": "\\u00e9 \\ud83d\\ude00:\\n#1 Be brief."}\n}'
FILES = {"a.yaml": CREW, "a.toml": SETTINGS, "a.json": DATA}
PARSERS = {"a.yaml": YAML(typ="safe").load, "a.toml": tomllib.loads, "a.json": json.loads}


def changed(place, old, new, source=None):
    place = Place.parse(place)
    source = source or FILES[place.file]
    return prompts.rewrite(place, source, prompts.read(place, source).replace(old, new))


@pytest.mark.parametrize(
    ("place", "old", "new", "was", "now"),
    [
        ("a.yaml:desk.backstory", "briefly", "in French", "briefly", "in French"),
        ("a.yaml:desk.backstory", "guess.", "guess.\n- Ask.", "guess.", "guess.\n\n    - Ask."),
        ("a.yaml:desk.rules", "kind.", "kind.\n  - Ask.", "kind.", "kind.\n      - Ask."),
        ("a.yaml:desk.goal", "question", "user's", "question", "user''s"),
        (
            "a.yaml:desk.role",
            "desk",
            "desk\nAsk.",
            "Order desk   # short",
            "|-   # short\n    Order desk\n    Ask.",
        ),
        ("a.yaml:desk.role", "desk", "desk: ask", "Order desk", '"Order desk: ask"'),
        ("a.yaml:night.note", "short", 'not "long"', "are short", 'are not \\"long\\"'),
        ("a.yaml:messages[0].content", "customer", "user", "to the customer", "to the user"),
        ("a.toml:desk.short", "brief.", "brief.\nAsk.", '."  # keep', '.\\nAsk."  # keep'),
        ("a.toml:desk.long", "guess.", "guess.\nAsk.", "guess.", "guess.\nAsk."),
        (
            "a.toml:desk.raw",
            "only",
            "if it's there",
            "'Use C:\\temp only.'",
            '"Use C:\\\\temp if it\'s there."',
        ),
        ("a.toml:tasks[0].text", "stop", "stop \\ go", "stop", "stop \\ go"),
        ("a.json:desk.prompt", "brief.", "brief.\nAsk.", '."}', '.\\nAsk."}'),
        ("a.json:Be brief.", "brief", "kind", ': "Be brief.",', ': "Be kind.",'),
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_only_the_changed_words_are_written_anew(place, old, new, was, now, saved):
    source = FILES[place.partition(":")[0]]
    assert changed(place, old, new, saved(source)) == saved(source.replace(was, now))


def test_a_long_addition_to_a_folded_string_is_folded():
    result = changed("a.yaml:desk.backstory", "Never guess.", "Never guess." + " Look it up first." * 12)
    assert max(map(len, result.splitlines())) <= 80


@pytest.mark.parametrize("file", FILES)
def test_any_text_reads_back_and_the_rest_stays(file):
    rng, source = random.Random(0), FILES[file]
    pieces = [
        " ",
        "  ",
        "\n",
        "\n\n",
        "\n  ",
        "a",
        ": ",
        " #",
        "'",
        '"',
        '"""',
        "'''",
        "\\",
        "- ",
        "é",
        "\t",
        "]",
    ]
    for name, text in prompts.strings(file, source).items():
        for _ in range(8):
            cut = rng.randrange(len(text.strip()) + 1)
            new = (text.strip()[:cut] + "".join(rng.choices(pieces, k=4)) + text.strip()[cut:]).strip()
            result = prompts.rewrite(Place(file, name), source, new)
            PARSERS[file](result)
            assert prompts.read(Place(file, name), result) == new
            assert prompts.without(file, result, [name]) == prompts.without(file, source, [name])
            assert [
                line for line in ("# The crew", "# short", "# keep") if (line in source) > (line in result)
            ] == []


@pytest.mark.parametrize(
    ("place", "source", "message"),
    [
        ("a.yaml:backstory", CREW, "Did you mean desk.backstory"),
        ("a.yaml:desk.retries", CREW, "no single string"),
        ("a.yaml:x", "x: [", "Cannot read the strings in a.yaml.*line 1"),
        ("a.json:x", "{", "Cannot read the strings in a.json.*line 1"),
        ("a.toml:x", "x = ", "Cannot read the strings in a.toml"),
    ],
)
def test_a_wrong_path_or_a_broken_file_is_named(place, source, message):
    with pytest.raises(RatchetError, match=message):
        prompts.read(Place.parse(place), source)


def test_the_written_file_gives_exactly_the_agent_that_was_tested(write):
    write("app.py", "def answer(text): ...")
    write("config/agents.yaml", CREW)
    named = "{desk: 'config/agents.yaml:desk.backstory', goal: 'config/agents.yaml:desk.goal'}"
    write("ratchet.yaml", f"agent: {{entry: 'app.py:answer', intercept: true, prompts: {named}}}")
    project = Project.load()
    wanted = apply(project.spec(), [Edit("add_rule", "Ask.", prompt=name) for name in ("desk", "goal")])
    write("config/agents.yaml", changes_for(project, wanted)["config/agents.yaml"].after)
    assert Project.load().spec() == wanted


TEMPLATE = """\
{# Sent first,
   and only once. #}
You work at the desk of {{ shop -}}
  . Be brief.

{% if vip %}
  This customer is important.
  {%- if late %} Apologise first.{% endif %}

{% else %}
  This customer is new.
{% endif %}
{% for order in orders %}
Order {{ order }} is open.
{% endfor %}"""


@pytest.mark.parametrize("trim", [False, True])
@pytest.mark.parametrize("vip", [False, True])
@pytest.mark.parametrize(
    "edit",
    [
        Edit("add_rule", "Ask.", prompt="p"),
        Edit("replace_text", "Be kind.", "Be brief.", prompt="p"),
        Edit("replace_text", "is a regular", "is important", prompt="p"),
    ],
)
def test_an_edit_in_flight_is_what_jinja_makes_of_the_edited_template(edit, vip, trim):
    def request(template):
        jinja = jinja2.Environment(trim_blocks=trim, lstrip_blocks=trim)
        return {"system": jinja.from_string(template).render(shop="Spokes", vip=vip, late=1, orders=[1, 2])}

    base = AgentSpec(prompts={"p": TEMPLATE})
    edited = apply(base, [edit])
    applied = Patch(base, edited).apply(request(TEMPLATE))
    assert (applied.body, applied.prompts) == (request(edited.prompts["p"]), ("p",))
    assert applied.reached == (vip or "important" not in edit.target)


def test_prompts_in_data_files_are_found_in_what_was_sent(write, folder):
    write("config/agents.yaml", CREW)
    write("broken.json", "{")
    sent = "You are Order desk. You work at the order desk of Spokes. You look orders up and answer briefly."
    found = find_prompts(folder, [], [sent + "\nNever guess.\n"])
    assert {name: str(one.place) for name, one in found.prompts.items()} == {
        "desk_backstory": "config/agents.yaml:desk.backstory"
    }


def test_a_string_counts_as_a_prompt_beside_a_template_and_not_inside_its_placeholder(write, folder):
    texts = {
        "task": "Write this game: {game}. Then check it for errors of logic, syntax and naming.",
        "game": "A snake eats apples and grows, until it bites its own tail.",
        "output": "Your answer must be the whole program, and nothing else.",
    }
    write("tasks.json", json.dumps(texts))
    sent = f"{texts['task'].format(game=texts['game'])}\n{texts['output']}"
    assert sorted(find_prompts(folder, [], [sent]).prompts) == ["output", "task"]
