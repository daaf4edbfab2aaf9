"""Time limits are tested by moving the clock, since a short real limit also trips on a busy machine."""

import asyncio
import time

_real = time.monotonic


def soon(holds):
    """Waits for something that another thread or process does. False if it has not happened in a minute."""
    deadline = _real() + 60
    while not holds():
        if _real() > deadline:
            return False
        time.sleep(0.01)
    return True


class Clock:
    """Stands in for `time.monotonic`, which the event loop's timers read too."""

    def __init__(self):
        self._loop, self._skipped = asyncio.get_running_loop(), 0

    def __call__(self):
        return _real() + self._skipped

    def skip(self, seconds):
        """May be called from any thread."""
        self._skipped += seconds
        self._loop.call_soon_threadsafe(bool)  # wakes the loop, to see what is now due

    async def skip_when(self, ready, seconds):
        assert await asyncio.to_thread(soon, ready)
        self.skip(seconds)
