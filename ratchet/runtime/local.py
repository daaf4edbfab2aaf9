"""The embedded model: one engine per model and process, which batches the requests that share a prefix."""

import asyncio
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ratchet.errors import RatchetError
from ratchet.records import Step

_BATCH = 8
_CACHED_PREFIXES = 12  # each holds tens of megabytes
_engines: dict[str, "_Engine"] = {}
_loading = threading.Lock()


class ContextOverflow(Exception):
    """The prompt does not fit the model's window."""


class _Shape(NamedTuple):
    """What the requests of one batch have in common."""

    prefix: tuple[int, ...]
    max_tokens: int
    temperature: float
    top_p: float
    stop: tuple[str, ...]


@dataclass
class _Job:
    shape: _Shape
    rest: list[int]
    made: list[int] = field(default_factory=list)
    finish_reason: str | None = None
    done: "Future[None]" = field(default_factory=Future)


async def load(name: str) -> "_Engine":
    """Download and load the model if this process has not yet. Do it before any episode's clock starts."""

    def once() -> _Engine:
        with _loading:
            if name not in _engines:
                _engines[name] = _Engine(name)
        return _engines[name]

    return _engines.get(name) or await asyncio.to_thread(once)


async def generate(
    name: str, messages: Sequence[Mapping[str, Any]], params: Mapping[str, Any], shared: int = 0
) -> Step:
    """The model's next turn as plain text. The first `shared` messages are the same for many requests."""
    engine = await load(name)
    job = engine.submit(messages, params, shared)
    await asyncio.wrap_future(job.done)
    text = engine.tokenizer.decode(job.made)
    for stop in job.shape.stop:
        text = text.partition(stop)[0]
    return Step(
        "assistant",
        text,
        model=f"local:{name}",
        finish_reason=job.finish_reason,
        input_tokens=len(job.shape.prefix) + len(job.rest),
        output_tokens=len(job.made),
    )


class _Engine:
    def __init__(self, name: str) -> None:
        try:
            import ctranslate2  # noqa: F401
            import huggingface_hub  # noqa: F401
            from jinja2.sandbox import ImmutableSandboxedEnvironment
            from tokenizers import Tokenizer
        except ImportError:
            raise RatchetError(
                f"local:{name} needs the `local` extra. Install Ratchet again with it, as in "
                "`pip install '.[local]'`, or set agent.base_url to a server."
            ) from None
        from ratchet.runtime.local_files import ModelFiles

        files = ModelFiles(name)
        settings = files.json("tokenizer_config.json")
        template = settings.get("chat_template")
        if not isinstance(template, str):
            file = files.find("chat_template.jinja", required=False)
            if not file:
                raise RatchetError(f"local:{name} has no chat template. Use the model's Instruct version.")
            template = file.read_text(encoding="utf-8")
        marks = {key: settings.get(key) or "" for key in ("bos_token", "eos_token")}
        marks = {key: mark["content"] if isinstance(mark, dict) else mark for key, mark in marks.items()}
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = jinja.from_string(template, globals=marks)
        self.tokenizer = Tokenizer.from_file(str(files.find("tokenizer.json"))).compile()
        special = [
            token.content for token in self.tokenizer.get_added_tokens_decoder().values() if token.special
        ]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")
        ends = files.config.get("eos_token_id")
        self._ends = {
            *(ends if isinstance(ends, list) else [ends]),
            self.tokenizer.token_to_id(marks["eos_token"]),
        }
        self._ends.discard(None)
        self._window = files.config.get("max_position_embeddings", 2048)
        self._folder = files.converted()
        self._seen: Counter[int] = Counter()
        self._start_generator()
        self._waiting: list[_Job] = []
        self._lock = threading.Lock()
        self._working = False

    def _start_generator(self) -> None:
        import ctranslate2

        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = 0 if os.environ.get("OMP_NUM_THREADS") else min(cores, 8)
        self._cached: set[tuple[int, ...]] = set()
        self._generator: Any = None  # frees the old one first
        self._generator = ctranslate2.Generator(str(self._folder), intra_threads=threads)

    def _encode(self, messages: Sequence[Mapping[str, Any]], *, reply: bool) -> list[int]:
        # A zero-width space keeps a message's text from being read as the template's own markers.
        plain = [
            {
                "role": m["role"],
                "content": self._special.sub(lambda s: f"{s[0][0]}\u200b{s[0][1:]}", m["content"] or ""),
            }
            for m in messages
        ]
        text = self._template.render(messages=plain, add_generation_prompt=reply)
        return list(
            self.tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids
        )

    def submit(self, messages: Sequence[Mapping[str, Any]], params: Mapping[str, Any], shared: int) -> _Job:
        ids = self._encode(messages, reply=True)
        if len(ids) >= self._window:
            raise ContextOverflow(
                f"The prompt has {len(ids):,} tokens and the model's window is {self._window:,}."
            )
        prefix = self._encode(messages[:shared], reply=False) if shared else []
        if ids[: len(prefix)] != prefix or len(prefix) >= len(ids):
            prefix = []
        stop = params.get("stop") or ()
        shape = _Shape(
            tuple(prefix),
            min(
                int(params.get("max_tokens") or params.get("max_completion_tokens") or 512),
                self._window - len(ids),
            ),
            float(params.get("temperature") or 0),
            float(params.get("top_p") or 1),
            (stop,) if isinstance(stop, str) else tuple(stop),
        )
        job = _Job(shape, ids[len(prefix) :])
        with self._lock:
            self._waiting.append(job)
            if not self._working:
                self._working = True
                threading.Thread(target=self._work, name="ratchet-local").start()
        return job

    def _work(self) -> None:
        while True:
            time.sleep(0.03)  # lets requests that were sent together share a batch
            with self._lock:
                self._waiting = [job for job in self._waiting if not job.done.cancelled()]
                if not self._waiting:
                    self._working = False
                    return
                first = self._waiting[0]
                # Past its shortest prompt, a batch reads one token at a time, so lengths must be close.
                batch = [
                    j
                    for j in self._waiting
                    if j.shape == first.shape and abs(len(j.rest) - len(first.rest)) < 16
                ]
                batch = batch[:_BATCH]
                self._waiting = [job for job in self._waiting if all(job is not taken for taken in batch)]
            error = None
            try:
                self._generate(batch)
            except Exception as caught:
                error = caught
            for job in batch:
                if job.done.set_running_or_notify_cancel():
                    job.done.set_exception(error) if error else job.done.set_result(None)

    def _generate(self, batch: list[_Job]) -> None:
        shape = batch[0].shape
        self._seen[hash(shape.prefix)] += len(batch)
        reused = bool(shape.prefix) and self._seen[hash(shape.prefix)] > 1
        if reused and shape.prefix not in self._cached:
            if len(self._cached) >= _CACHED_PREFIXES:
                self._start_generator()  # the only way to empty its cache
            self._cached.add(shape.prefix)
        shortest = min(len(job.rest) for job in batch)

        def on_token(token: Any) -> bool:
            job = batch[token.batch_id]
            if job.done.cancelled():
                return True
            if job.finish_reason or token.step < len(job.rest) - shortest:  # still reading its prompt
                return bool(job.finish_reason)
            job.made.append(token.token_id)
            tail = self.tokenizer.decode(job.made[-32:]) if shape.stop else ""
            if token.token_id in self._ends or any(stop in tail for stop in shape.stop):
                job.finish_reason = "stop"
            elif len(job.made) >= shape.max_tokens:
                job.finish_reason = "length"
            return bool(job.finish_reason)

        self._generator.generate_batch(
            [[str(i) for i in job.rest] for job in batch],
            static_prompt=[str(i) for i in shape.prefix] or None,
            cache_static_prompt=reused,
            include_prompt_in_result=False,
            max_length=shape.max_tokens + 32,
            end_token=[],
            sampling_topk=0 if shape.temperature else 1,
            sampling_temperature=shape.temperature or 1,
            sampling_topp=shape.top_p if shape.temperature else 1,
            callback=on_token,
        )
