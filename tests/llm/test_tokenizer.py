"""Quick, so that it also runs on the lowest version of tokenizers that is allowed."""

import json

from ratchet.llm.tokenizer import load_tokenizer, special_tokens


def test_a_tokenizer_encodes_and_knows_its_special_tokens(write):
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    saved = {
        "version": "1.0",
        "added_tokens": [
            {"id": 3, "content": "<end>", "special": True, **plain},
            {"id": 4, "content": "<word>", "special": False, **plain},
        ],
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "good": 1, "day": 2}, "unk_token": "?"},
    }
    tokenizer = load_tokenizer(str(write("tokenizer.json", json.dumps(saved))))
    assert list(tokenizer.encode("good day<end>", add_special_tokens=False).ids) == [1, 2, 3]
    assert special_tokens(tokenizer) == ["<end>"]
