"""Conversations and long-term memory."""

import asyncio
import shutil
import subprocess
import time

import pytest

import ratchet
from ratchet.config import Project
from ratchet.runtime.durable.memory import open_memories
from ratchet.spec import Memory
from tests.support.agents import results
from tests.support.server import reply


@pytest.fixture(scope="module")
def redis_url(tmp_path_factory):
    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not on PATH")
    path = tmp_path_factory.mktemp("r") / "s"
    with subprocess.Popen(["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.01)
        yield f"unix://{path}"
        process.kill()


@pytest.fixture(params=["disk", "redis"])
def where(request, monkeypatch):
    if request.param == "disk":
        return {}
    monkeypatch.setenv("MY_REDIS", request.getfixturevalue("redis_url"))
    return {"redis_url": "$MY_REDIS"}


def heard(request):
    return reply("+".join(m["content"] for m in request["messages"] if m["role"] == "user"))


async def say(text, **options):
    async with ratchet.Agent() as agent:
        return await agent.run(text, **options)


async def test_a_conversation_lasts_and_belongs_to_one_user(configure, where, folder):
    configure(heard, conversations=where)
    await say("a", conversation="c", user="ann")
    if where:  # as if on another machine
        shutil.rmtree(folder / ".ratchet")
    episode = await say("b", conversation="c", user="ann")
    assert (episode.output, episode.input_tokens) == ("a+b", 10)
    for others in ({"conversation": "c", "user": "bob"}, {"conversation": "c"}, {"user": "ann"}):
        assert (await say("x", **others)).output == "x"
    await asyncio.gather(*(say(text, conversation="c", user="ann") for text in "cd"))
    assert sorted((await say("e", conversation="c", user="ann")).output.split("+")) == [*"abcde"]


async def test_a_conversation_expires(configure, where):
    configure(heard, conversations=where | {"ttl_hours": 0.01 / 3600})
    await say("a", conversation="brief")
    await asyncio.sleep(0.02)
    assert (await say("b", conversation="brief")).output == "b"


async def test_a_summary_replaces_the_turns_that_it_covers(configure):
    server = configure(
        lambda request: reply("GIST" if "Summarise" in str(request) else "ok"), context={"max_messages": 7}
    )
    for text in "abcde":
        await say(text, conversation="c")
    assert sum("Summarise" in str(request) for request in server.requests) == 1
    contents = [message["content"] for message in server.requests[-1]["messages"]]
    assert contents[0].startswith("Summary of the conversation so far: GIST")
    assert contents[-3:] == ["d", "ok", "e"]
    assert "a" not in contents


@pytest.mark.parametrize(
    ("url", "words"), [("unix:///nowhere/s", "Cannot use Redis"), ("$UNSET", "like redis://")]
)
async def test_no_redis(configure, url, words):
    configure(heard, conversations={"redis_url": url})
    with pytest.raises(ratchet.RatchetError, match=words):
        await say("a", conversation="c")


def remembering(request):
    if "input" in request:
        words = ["tea", "train"] if request["model"] == "e" else ["x", "train", "tea"]
        data = [{"embedding": [3.0 * (w in text) for w in words]} for text in request["input"]]
        return {"data": data, "usage": {"prompt_tokens": 2, "cost": 0.25}}
    last = request["messages"][-1]
    if last["content"].startswith("Keep"):
        kept = [{"text": "likes tea"}, {"text": "book a train early", "kind": "procedure"}]
        return reply(None, *(("remember", arguments) for arguments in kept))
    return reply(last["content"])


async def test_memories_are_found_by_similarity_and_only_for_their_user(configure):
    configure(remembering, memory={"model": "e"})
    await say("Keep these.", user="ann")
    assert (
        await say("tea?", user="ann")
    ).output == "tea?\n\nYou remember this about the user:\n- fact: likes tea"
    for user in ("bob", "Ann", "%", "' OR ''='", None):
        assert (await say("tea?", user=user)).output == "tea?"
    assert {error for error, _ in results(await say("Keep these."))} == {"tool_error"}
    configure(remembering, memory={"model": "another"})
    assert (await say("train?", user="ann")).output.endswith("user:\n- procedure: book a train early")


async def test_embeddings_are_part_of_an_episodes_cost(configure):
    def priced(request):
        answer = remembering(request)
        return answer | {"usage": {"cost": 1} | answer["usage"]}

    configure(priced, memory={"model": "e"})
    assert (await say("Keep these.", user="ann")).cost == 2 + 2 * 0.25
    assert (await say("tea?", user="ann")).cost == 1 + 0.25


async def test_an_eval_leaves_no_memories(play, folder):
    episode, _ = await play(remembering, input="Keep these.", memory={"model": "e"})
    assert (results(episode)[0], (folder / ".ratchet").exists()) == ((None, "Remembered."), False)


@pytest.mark.model
async def test_a_local_model_finds_memories_by_meaning(folder):
    settings = Memory(model="local:Xenova/all-MiniLM-L6-v2", recall=1)
    async with open_memories(Project.load(required=False), settings) as memories:
        for text in ("Is allergic to peanuts.", "Prefers a window seat on flights.", "Has a dog. " * 300):
            await memories.add("ann", "fact", text)
        assert await memories.recall("ann", "Which foods are unsafe for me?") == [
            "fact: Is allergic to peanuts."
        ]
        assert "window seat" in (await memories.recall("ann", "Book me a plane ticket"))[0]
        assert await memories.recall("ann", "Integrate x squared") == []
