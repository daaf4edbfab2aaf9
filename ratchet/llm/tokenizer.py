"""Hugging Face's tokenizers, in either major version: LiteLLM and CrewAI install the older one."""

from typing import Any


def load_tokenizer(path: str) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(path)
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def special_tokens(tokenizer: Any) -> list[str]:
    is_new = hasattr(tokenizer, "added_tokens")
    added = tokenizer.added_tokens if is_new else tokenizer.get_added_tokens_decoder()
    return [token.content for token in added.values() if token.special]
