"""Images in a message.

A step's text has a marker where each image stands, and its `data["images"]` has the image for each marker.
So whatever reads only the text still tells two requests apart by their images.
"""

import re
from typing import Any

from ratchet.records import Step
from ratchet.text import digest

Content = str | list[dict[str, Any]]  # of a chat message

_MARKER = re.compile(r"\n?(\[image \d{10}\])\n?")


def marker(image: dict[str, Any]) -> str:
    return f"[image {int(digest(image['url']), 16) % 10**10:010}]"


def content_of(step: Step, text: str) -> Content:
    """`text`, which is the step's, with the step's images in the places of their markers."""
    if not (images := step.data.get("images")):
        return text
    return [
        {"type": "image_url", "image_url": images[piece]}
        if piece in images
        else {"type": "text", "text": piece}
        for piece in _MARKER.split(text)
        if piece
    ]


def inline(url: str) -> re.Match[str] | None:
    """The `type` and the `data` of an image that is in its URL."""
    return re.fullmatch(r"data:(?P<type>[^;]+);base64,(?P<data>.*)", url, re.S)


def as_parts(content: Content) -> list[dict[str, Any]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def joined(one: Content, other: Content) -> Content:
    """The contents of two messages as one."""
    if isinstance(one, str) and isinstance(other, str):
        return f"{one}\n\n{other}"
    return as_parts(one) + as_parts(other)


def text_of(content: Content | None) -> str:
    """Without the images, whose size in characters says nothing of their size in tokens."""
    if isinstance(content, list):
        return "\n".join(part.get("text") or "" for part in content)
    return content or ""
