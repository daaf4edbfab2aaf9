"""Posts a message to a chat. The URL is a secret, so no error repeats it."""

import aiohttp

from ratchet.errors import CannotJudge
from ratchet.recorder.proxy.upstream import Upstream

_SECONDS = 30


class Webhook:
    def __init__(self, url: str) -> None:
        self._url, self._http_proxy = url.strip(), Upstream(url, "--webhook").http_proxy

    async def post(self, text: str) -> None:
        """A redirect is a failure, since following one drops the message."""
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_SECONDS)) as session,
                session.post(
                    self._url, json={"text": text}, proxy=self._http_proxy, allow_redirects=False
                ) as reply,
            ):
                problem = "" if reply.status < 300 else f"it answered {reply.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = f"it could not be reached ({type(error).__name__})"
        if problem:
            raise CannotJudge(
                f"The message was not posted to --webhook: {problem}. The next look tries again."
            )
