"""Embeddings from an endpoint, or from a small ONNX model in this process."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratchet.config import Project
from ratchet.config.analyst import ServedModel
from ratchet.errors import RatchetError
from ratchet.llm.jsontext import decode
from ratchet.llm.models import LOCAL, local_source
from ratchet.llm.request import listener
from ratchet.llm.tokenizer import load_tokenizer
from ratchet.llm.wire.usage import cost_of, usage_of
from ratchet.records import Step
from ratchet.text import shorten

Vectors = NDArray[np.float32]
Embed = Callable[[Sequence[str]], Awaitable[Vectors]]
_MAX_TOKENS = 256
_BATCH_TOKENS = 2048
_TOKENIZER, _MODEL = "tokenizer.json", "onnx/model.onnx"


@asynccontextmanager
async def open_embedder(project: Project, name: str) -> AsyncIterator[Embed]:
    if name.startswith(LOCAL):
        encoder = await asyncio.to_thread(local_encoder, local_source(project, name))
        yield lambda texts: asyncio.to_thread(encoder, texts)
        return
    from ratchet.llm.endpoint import BadReply, open_endpoint

    async def embed(texts: Sequence[str]) -> Vectors:
        async def read(response: Any) -> Vectors:
            try:
                document = decode(response.content)
                items = sorted(document["data"], key=lambda item: item.get("index", 0))
                vectors = np.array([item["embedding"] for item in items], np.float32).reshape(len(texts), -1)
            except (ValueError, LookupError, TypeError, AttributeError):
                raise BadReply("it holds no embeddings") from None
            prices = project.config.prices
            cost = cost_of({"completion_tokens": 0} | usage_of(document), prices.get(name), prices)
            listener.get()(Step("event", name, name="embedding", cost=cost, data={"embedded": len(texts)}))
            return vectors

        body = {"model": name, "input": texts, "encoding_format": "float"}
        return (await endpoint.post(endpoint.address.openai_url("/embeddings", name), body, read))[0]

    async with open_endpoint(project, ServedModel(model=name)) as endpoint:
        yield embed


def is_downloaded(source: str) -> bool:
    """Whether `local_encoder` can load the model without the network."""
    if Path(source).is_dir():
        return True
    try:
        from huggingface_hub import try_to_load_from_cache

        return all(isinstance(try_to_load_from_cache(source, file), str) for file in (_TOKENIZER, _MODEL))
    except (ImportError, ValueError):  # the extra is missing, or the name is no hub id
        return False


@cache
def local_encoder(source: str, extra: str = "memory") -> Callable[[Sequence[str]], Vectors]:
    """A sentence-transformers model with mean pooling."""
    try:
        import onnxruntime  # type: ignore[import-untyped]
        import tokenizers  # noqa: F401
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise RatchetError(f"Local embeddings need an extra: pip install 'agent-ratchet[{extra}]'") from None

    def find(file: str) -> str:
        if Path(source).is_dir():
            return str(Path(source, file))
        cached = try_to_load_from_cache(source, file)
        return cached if isinstance(cached, str) else hf_hub_download(source, file)

    try:
        tokenizer = load_tokenizer(find(_TOKENIZER))
        model = onnxruntime.InferenceSession(find(_MODEL), providers=["CPUExecutionProvider"])
    except Exception as error:  # each of the three libraries has errors of its own
        raise RatchetError(
            f"Cannot load local:{source}: {shorten(str(error), 160)} An embedding model must have "
            "tokenizer.json and onnx/model.onnx, as local:Xenova/all-MiniLM-L6-v2 does."
        ) from None

    def tokens(text: str) -> list[int]:
        encoded = tokenizer.encode(text.encode(errors="replace").decode())
        kept = [token for token, real in zip(encoded.ids, encoded.attention_mask, strict=True) if real]
        return kept[:-1][: _MAX_TOKENS - 1] + kept[-1:]

    def pooled(ids: NDArray[np.int64]) -> Any:
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return model.run(None, {wanted.name: inputs[wanted.name] for wanted in model.get_inputs()})[0].mean(1)

    def encode(texts: Sequence[str]) -> Vectors:
        """Texts of one length are batched together, so nothing is padded."""
        ids = [tokens(text) for text in texts]
        by_length = defaultdict(list)
        for position, row in enumerate(ids):
            by_length[len(row)].append(position)
        vectors: dict[int, Vectors] = {}
        for length, positions in by_length.items():
            size = _BATCH_TOKENS // length
            for start in range(0, len(positions), size):
                batch = positions[start : start + size]
                vectors.update(zip(batch, pooled(np.array([ids[n] for n in batch], np.int64)), strict=True))
        return np.stack([vectors[position] for position in range(len(texts))])

    return encode
