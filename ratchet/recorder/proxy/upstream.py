"""The server that a proxy relays to."""

import urllib.request

from yarl import URL

from ratchet.errors import RatchetError
from ratchet.recorder.listening import is_loopback


class Upstream:
    """A base URL, written as the provider's SDK would be given it. `setting` names it in errors."""

    def __init__(self, base_url: str, setting: str) -> None:
        try:
            url = URL(base_url.strip())
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host or url.explicit_port == 0:
            raise RatchetError(f"{setting} is not a URL. Write it like https://api.openai.com/v1.")
        if url.user or url.password:
            raise RatchetError(f"{setting} holds a password. Take it out: each client sends its own key.")
        self.origin = str(url.origin())
        self.path = url.raw_path.rstrip("/")
        self._query = url.raw_query_string
        direct = is_loopback(url.host) or urllib.request.proxy_bypass(url.host)
        self.http_proxy = None if direct else urllib.request.getproxies().get(url.scheme)

    def __str__(self) -> str:
        """Without the query, which may hold a key."""
        return self.origin + self.path

    def url(self, path: str, query: str) -> URL:
        """`path` under the base URL. Where one ends as the other begins, as with /v1, that stands once."""
        if path.startswith("/messages") and not self.path.endswith("/v1"):
            path = f"/v1{path}"  # Vercel's SDK expects that in the base URL, and Anthropic's does not
        ends = (self.path[n:] for n, character in enumerate(self.path) if character == "/")
        path = path.removeprefix(next((end for end in ends if path.startswith(f"{end}/")), ""))
        query = "&".join(filter(None, [self._query, query]))
        return URL(f"{self}{path}?{query}" if query else f"{self}{path}", encoded=True)
