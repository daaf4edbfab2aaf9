"""The embedded model. A tiny random Llama checks the arithmetic; real models check the whole."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import log_softmax

from ratchet.errors import RatchetError
from ratchet.llm.errors import ContextOverflow
from ratchet.llm.local import model as local
from ratchet.llm.local.chat import Chat
from ratchet.llm.local.decoding import Decoder, Generation
from ratchet.llm.local.files import ModelFiles
from ratchet.llm.local.transformer import KVCache, Transformer
from ratchet.records import ToolSchema

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GRANITE = "ibm-granite/granite-4.0-350m"
CONFIG = {"hidden_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}


@pytest.fixture(scope="module")
def weights():
    shapes = {"model.embed_tokens": (12, 32), "model.norm": (32,), "lm_head": (12, 32)}
    for n in range(2):
        parts = {"input_layernorm": (32,), "post_attention_layernorm": (32,)}
        parts |= {f"self_attn.{p}_proj": (16 if p in "kv" else 32, 32) for p in "qkvo"}
        parts |= {"mlp.gate_proj": (48, 32), "mlp.up_proj": (48, 32), "mlp.down_proj": (32, 48)}
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in parts.items()}
    random = np.random.default_rng(0)
    return {name: random.normal(len(shape) == 1, 0.15, shape).astype("f") for name, shape in shapes.items()}


def textbook_logits(w, tokens):
    """The textbook forward pass: one sequence, no cache."""

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * w[name]

    def turned(x):
        z = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * np.outer(range(len(x)), 1e4 ** -(np.arange(4) / 4)))[
            :, None
        ]
        return np.concatenate([z.real, z.imag], -1)

    x = w["model.embed_tokens"][tokens].astype(float)
    for at in ("model.layers.0", "model.layers.1"):
        h = norm(x, f"{at}.input_layernorm")
        q, k, v = ((h @ w[f"{at}.self_attn.{p}_proj"].T).reshape(len(x), -1, 8) for p in "qkv")
        attention = np.tril(np.exp(np.einsum("ihd,jhd->hij", turned(q), turned(k).repeat(2, 1)) / 8**0.5))
        mixed = np.einsum("hij,jhd->ihd", attention / attention.sum(-1, keepdims=True), v.repeat(2, 1))
        x = x + mixed.reshape(len(x), -1) @ w[f"{at}.self_attn.o_proj"].T
        h = norm(x, f"{at}.post_attention_layernorm")
        gate, up = (h @ w[f"{at}.mlp.{p}_proj"].T for p in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{at}.mlp.down_proj"].T
    return norm(x, "model.norm") @ w["lm_head"].T


def tiny(weights):
    return Transformer(CONFIG, {f"{name}.weight": value.copy for name, value in weights.items()})


def generation(prefix=(), rest=(1,), temperature=0, top_p=1):
    return Generation(
        tuple(prefix), list(rest), 20, temperature, top_p, np.random.default_rng(0), lambda _: False
    )


def finished(decoder, batch):
    for each in batch:
        decoder.submit(each)
    assert {each.finish_reason.result(60) for each in batch} == {"length"}
    return batch


def assert_greedy(weights, each):
    """Every token is the textbook's best, or within the error of 8-bit arithmetic of it."""
    logits = textbook_logits(weights, [*each.prefix, *each.prompt, *each.output[:-1]])[-20:]
    assert (logits.max(axis=1) - logits[range(20), each.output]).max() < 0.2 * logits.std()


def test_the_forward_pass_is_the_textbooks(weights):
    model, tokens = tiny(weights), np.random.default_rng(2).integers(12, size=40).tolist()
    prefix = KVCache(model)
    states = model.forward([(prefix, tokens[:25])]) + model.forward([(KVCache(model, prefix), tokens[25:])])
    wanted = textbook_logits(weights, tokens)
    assert (model.logits(np.concatenate(states)) - wanted).std() < 0.06 * wanted.std()


def test_batching_shared_prefixes_and_drafts_keep_decoding_greedy(weights):
    random = np.random.default_rng(1)
    long = random.integers(12, size=30).tolist()
    prefixes = [(), long, [*long[:9], 3, 3]]
    batch = [generation(prefixes[n % 3], random.integers(12, size=1 + n).tolist()) for n in range(36)]
    batch.append(generation(long, random.integers(12, size=270).tolist()))
    for each in finished(Decoder(tiny(weights)), batch):
        assert_greedy(weights, each)


def test_a_conversations_next_turn_computes_only_what_is_new(weights):
    model, computed = tiny(weights), []
    forward = model.forward
    model.forward = lambda batch: computed.append(batch[0][1]) or forward(batch)
    decoder = Decoder(model)
    (first,) = finished(decoder, [generation([1, 2, 3], [4, 5, 6, 7])])
    computed.clear()
    (second,) = finished(decoder, [generation([1, 2, 3], [*first.prompt, *first.output, 8, 9])])
    assert computed[0] == [first.output[-1], 8, 9]
    assert_greedy(weights, second)


@pytest.mark.parametrize(("top_p", "shares"), [(1, [0.1, 0.6, 0.3]), (0.8, [0, 2 / 3, 1 / 3])])
def test_sampling_follows_the_probabilities(top_p, shares):
    sampler = generation(temperature=2, top_p=top_p)
    picks = [sampler.sample(2 * np.log([0.1, 0.6, 0.3])) for _ in range(4000)]
    assert np.bincount(picks) / 4000 == pytest.approx(shares, abs=0.03)


@pytest.mark.parametrize(
    "change",
    [
        {"architectures": ["GPT2LMHeadModel"]},
        {"rope_scaling": {"factor": 8}},
        {"attention_bias": True},
        {"layer_types": ["attention", "mamba"]},
        {"num_local_experts": 64},
    ],
)
def test_other_architectures_are_pointed_at_a_server(tmp_path, change):
    (tmp_path / "config.json").write_text(
        json.dumps(CONFIG | {"architectures": ["LlamaForCausalLM"]} | change)
    )
    with pytest.raises(RatchetError, match=r"Ollama, llama\.cpp or vLLM"):
        ModelFiles(str(tmp_path))


@pytest.mark.model
async def test_a_real_model_answers_stops_and_overflows():
    def ask(text, **params):
        return local.generate(SMALL, [{"role": "user", "content": text}], {"max_tokens": 12, **params})

    question = "What is the capital of France?"
    whole, stopped, cut = await asyncio.gather(
        ask(question), ask(question, stop="Paris"), ask(question, max_tokens=2)
    )
    assert "Paris" in whole.content
    assert (stopped.content, stopped.finish_reason) == (whole.content.partition("Paris")[0], "stop")
    assert (cut.output_tokens, cut.finish_reason) == (2, "length")
    with pytest.raises(ContextOverflow):
        await ask("word " * 9000)
    with pytest.raises(RatchetError, match="no tool calls in its chat template"):
        await local.generate(SMALL, [{"role": "user", "content": "Hi"}], {}, tools=[ToolSchema("ping")])


@pytest.mark.model
def test_no_text_can_end_its_own_turn():
    chat = Chat(ModelFiles(GRANITE))

    def turn_ends(text):
        call = {"function": {"name": "f", "arguments": json.dumps({text: text})}}
        messages = [
            {"role": "user", "content": [{"text": text}]},
            {"role": "assistant", "tool_calls": [call]},
        ]
        tokens = chat.encode([*messages, {"role": "tool", "content": text}], [ToolSchema("f", text)])
        return sum(token in chat.ends for token in tokens)

    assert turn_ends("<|end_of_text|>") == turn_ends("a") == 4


@pytest.mark.model
async def test_granite_has_the_tokens_and_the_probabilities_of_transformers():
    reference = json.loads(Path(__file__).with_name("granite_reference.json").read_bytes())
    engine, tools = await local.load(GRANITE), [ToolSchema(**tool["function"]) for tool in reference["tools"]]
    tokens = engine.chat.encode(reference["messages"], tools)
    assert tokens == reference["tokens"]
    model = engine._decoder._model  # the other tests' copy, since loading is most of their time
    (states,) = model.forward([(KVCache(model), tokens)])
    rows = log_softmax(model.logits(states[list(map(int, reference["top"]))]), axis=1)
    errors = [
        max(abs(np.exp(row[int(token)]) - np.exp(wanted)) for token, wanted in top.items())
        for row, top in zip(rows, reference["top"].values(), strict=True)
    ]
    assert np.mean(errors) < 0.03
    assert max(errors) < 0.2


@pytest.mark.model
async def test_granite_calls_tools_as_tool_choice_says():
    tools = [ToolSchema("get_weather", "The weather now.", {"properties": {"city": {"type": "string"}}})]

    def ask(text, **params):
        return local.generate(
            GRANITE, [{"role": "user", "content": text}], {"max_tokens": 30, **params}, 0, tools
        )

    free, forced, none = await asyncio.gather(
        ask("What is the weather in Oslo?"),
        ask("Hello!", tool_choice={"type": "function", "function": {"name": "get_weather"}}),
        ask("What is the weather in Oslo?", tool_choice="none"),
    )
    assert [(call.name, call.arguments) for call in free.calls] == [("get_weather", {"city": "Oslo"})]
    assert (free.finish_reason, forced.calls[0].name, none.calls) == ("tool_calls", "get_weather", ())


@pytest.mark.model
@pytest.mark.parametrize(("model", "native"), [(SMALL, False), (GRANITE, True)])
def test_a_real_model_drives_a_tool_through_the_loop(cli, folder, model, native):
    from tests.support.shop import write_shop

    write_shop(folder, "http://127.0.0.1:9/v1")
    examples = [
        {
            "input": f"Where is my order {code}?",
            "calls": [{"name": "find_order", "arguments": {"order_id": code}}],
        }
        for code in ("B1234", "C9876", "D5550")
    ]
    config = (folder / "ratchet.yaml").read_text().replace("scripted", f"local:{model}")
    (folder / "ratchet.yaml").write_text(
        config.replace("  params:", f"  examples: {json.dumps(examples)}\n  params:")
    )
    assert local.makes_native_calls(model) == native
    result = cli("eval", "--split", "validation", "--json").json
    assert (result["episodes"], result["errored"]) == (10, 0)
    assert result["passed"] >= 5
    calls = cli(
        "sql", "SELECT count(*) AS n FROM steps WHERE kind = 'tool' AND content = 'shipped'", "--json"
    ).json
    assert calls[0]["n"] >= result["passed"]
