"""Texts as vectors from an embedding model, stored for the next time."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from ratchet.config import Project
from ratchet.files import state_path
from ratchet.grouping.clustering import Embed
from ratchet.llm.embeddings import Vectors, local_encoder
from ratchet.llm.models import local_source
from ratchet.text import digest

LEXICAL = "lexical"


def stored_embeddings(project: Project, model: str) -> Embed:
    """Embeds each text once. The file is only a cache: if it cannot be read or written, all is computed."""
    encode = local_encoder(local_source(project, model), extra="topics")

    def database() -> closing[sqlite3.Connection]:
        connection = sqlite3.connect(state_path(project.root, "embeddings.sqlite"))
        connection.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT PRIMARY KEY, vector BLOB)")
        return closing(connection)

    def embed(texts: Sequence[str]) -> Vectors:
        keys = [digest([model, text], 24) for text in texts]
        known: dict[str, bytes] = {}
        with suppress(sqlite3.Error), database() as connection:
            select = f"SELECT key, vector FROM vectors WHERE key IN ({', '.join('?' * len(keys))})"
            known = dict(connection.execute(select, keys))
        if new := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
            vectors = encode(list(new.values())).astype(np.float16)
            known.update(zip(new, map(np.ndarray.tobytes, vectors), strict=True))
            with suppress(sqlite3.Error), database() as connection, connection:
                connection.executemany("REPLACE INTO vectors VALUES (?, ?)", [(k, known[k]) for k in new])
        return np.stack([np.frombuffer(known[key], np.float16) for key in keys]).astype(np.float32)

    return embed
