import pytest

from tests.support import desk


@pytest.fixture
def server(serve, monkeypatch):
    started = serve(desk.script)
    monkeypatch.setenv("OPENAI_BASE_URL", started.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", started.url.removesuffix("/v1"))
    return started


@pytest.fixture
def imported(cli, write):
    """imported(rows) makes the run `logs`, in a folder that holds nothing else but a detector."""

    def run(rows):
        write("checks.py", desk.DETECTOR)
        assert cli("import", write("logs.jsonl", rows)).status == 0

    return run


@pytest.fixture
def backtest(cli, write, server):
    """backtest(rule, *options) adds the rule to the desk's prompt."""

    def run(rule, *options):
        return cli("backtest", "logs", "--prompt", write("new.md", f"{desk.PROMPT}{rule}\n"), *options)

    return run
