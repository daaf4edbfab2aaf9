import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from ruamel.yaml import YAML

import ratchet
from ratchet.config.project import parse_config
from tests.support import desk, guides
from tests.support.docs import DOCS, blocks, match, run_page

PAGES = [DOCS.parent / "README.md", *DOCS.glob("*.md")]


def test_generated_pages_are_current(folder):
    subprocess.run([sys.executable, DOCS / "generate.py", folder], check=True)
    for name in ("cli.md", "ratchet.schema.json"):
        assert (DOCS / name).read_text() == (folder / name).read_text(), "run python docs/generate.py"


def test_bundled_projects_fit_the_schema():
    schema = json.loads((DOCS / "ratchet.schema.json").read_text())
    found = list(Path(ratchet.__file__).parent.glob("templates/*/ratchet.yaml"))
    assert len(found) >= 3
    for path in found:
        jsonschema.validate(YAML(typ="safe").load(path), schema)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in slugs, f"{page.name}: {target}#{anchor}"


def test_the_public_names_exist():
    assert all(getattr(ratchet, name).__name__ == name for name in ratchet.__all__)


def test_every_example_of_settings_is_valid():
    texts = [body for page in PAGES for language, _, body, _ in blocks(page) if language == "yaml"]
    settings = [text for text in texts if not text.startswith(("name:", "scorers:"))]
    assert len(settings) > 10
    for text in settings:
        parse_config(text)


def test_the_configuration_example(folder):
    assert "support" in run_page("configuration.md", folder)[0]


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("a\n...\nd", "a\nb\nc\nd", True),
        ("a  took 3 ms\n\nrun 1a2b3c4d", "a took 1.5 s\nrun 12345678", True),
        ("a\nd", "a\nb\nd", False),
        ("a\n...", "b\na", False),
        ("...\nb\n...\na", "a\nb", False),
        ("Pass rate 50.0%", "Pass rate 5010%", False),
        ("100000 episodes", "100001 episodes", False),
        ("", "a", False),
    ],
)
def test_only_cut_lines_ids_times_and_spacing_may_differ(shown, printed, same):
    assert (match(shown, printed) is not None) == same


def test_a_page_that_shows_other_output_fails(folder, write):
    session = "```console run\n$ echo id 9f8e7d\nid 1a2b3c\n$ test 1a2b3c = 9f8e7d\n```\n\n"
    page = write("page.md", session + "```sh run\necho two\n```\n\n```text\ntwo\n```\n")
    assert run_page(page, folder) == ["id 9f8e7d\n", "", "two\n"]
    for stale in (page.read_text().replace("\ntwo", "\none"), session.replace("\nid", "\nrun")):
        with pytest.raises(AssertionError):
            run_page(write("page.md", stale), folder)


def test_the_readme_shows_lines_of_the_guide():
    (shown,) = [body for language, _, body, _ in blocks(PAGES[0]) if language == "console"]
    guide = (DOCS / "logs.md").read_text().splitlines()
    assert [line for line in shown.splitlines() if line not in guide] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_the_architecture_page_names_every_package_and_only_real_files():
    page, package = (DOCS / "architecture.md").read_text(), Path(ratchet.__file__).parent
    assert [file for file in package.glob("*/**/__init__.py") if f"{file.parent.name}/" not in page] == []
    named = re.findall(r"`ratchet/([\w/.]+)`", page)
    assert named and [name for name in named if not (package / name).exists()] == []


@pytest.mark.slow
def test_the_agent_guide(folder, write, serve):
    write("tickets.csv", guides.tickets())
    env = {"OPENAI_BASE_URL": serve(guides.router_model).url, "OPENAI_API_KEY": "made-up"}
    run_page("your-agent.md", folder, env)


@pytest.mark.slow
def test_the_logs_guide(folder, write, serve):
    write("logs.jsonl", desk.logs(60))
    run_page("logs.md", folder, {"OPENAI_BASE_URL": serve(desk.script).url})


def test_logs_with_outcomes_are_explained_with_no_model(cli, write):
    cli("import", write("chats.jsonl", guides.shop_traces()))
    analysis = cli("analyze").out
    assert "Fix first: Claimed success after `refund` failed" in analysis
    assert "21 failures had no reference calls" in analysis


@pytest.mark.slow
@pytest.mark.model  # the retrieval proposer tries embeddings
def test_the_optimizer_guide(folder, serve):
    server = serve(guides.helpdesk_model)
    run_page("optimizer.md", folder, {"OPENAI_BASE_URL": server.url})
    assert len(server.requests) <= 450


@pytest.mark.slow
def test_the_gate_guide(folder):
    who = [f"GIT_{role}_{key}" for role in ("AUTHOR", "COMMITTER") for key in ("NAME", "EMAIL")]
    run_page("gate.md", folder, dict.fromkeys(who, "t@example.com"))


@pytest.mark.slow
@pytest.mark.parametrize("page", ["python.md", "analysis.md", "evals.md"])
def test_a_page_that_needs_no_model(folder, page):
    run_page(page, folder)
