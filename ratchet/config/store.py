"""The `store` block of ratchet.yaml."""

from ratchet.spec import Section


class StoreConfig(Section):
    redact: tuple[str, ...] = ()
    """Regular expressions to blank out before anything is stored, beside the built-in ones."""
