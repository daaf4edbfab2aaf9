"""Which server gets an agent's key where Ratchet's environment names none. Nothing is sent."""

import pytest

from ratchet.agents.intercept.environment import Servers
from ratchet.config import Project
from ratchet.errors import RatchetError

GATEWAY = "OPENAI_BASE_URL=https://gateway.example/v1\nOPENAI_API_KEY=k-123456\n"


@pytest.fixture
def server_for(write, folder, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    write(".git/HEAD", "")
    write("bot/ratchet.yaml", "agent: {entry: src/desk/app.py:run, intercept: true}")
    write("bot/src/desk/app.py", "def run(q): ...")
    return lambda key: Servers(Project.load(folder / "bot")).of("OPENAI_BASE_URL", [key])


@pytest.mark.parametrize("file", [".env", "bot/.env.development", "bot/config/.env", "bot/src/desk/prod.env"])
def test_a_gateways_key_in_any_dotenv_does_not_go_to_the_provider(server_for, write, file):
    write(file, GATEWAY)
    with pytest.raises(RatchetError, match=r"env.*, line 1 has a URL for OPENAI_BASE_URL"):
        server_for("k-123456")


def test_the_provider_gets_only_a_key_that_was_seen_with_no_other_server(server_for, write):
    write("bot/.env.example", GATEWAY)
    write("bot/.env", "OPENAI_API_KEY=k-654321\n")
    assert str(server_for("k-654321")) == "https://api.openai.com/v1"
    with pytest.raises(RatchetError, match="may be another server's"):
        server_for("k-123456")
