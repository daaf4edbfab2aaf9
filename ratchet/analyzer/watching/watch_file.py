"""What each watch has found so far, as it is stored."""

from pathlib import Path

import msgspec

from ratchet.analyzer.watching.alerts import Alert
from ratchet.analyzer.watching.follow_ups import FollowUp
from ratchet.errors import RatchetError
from ratchet.files import state_path, write
from ratchet.records import Record

FORMAT = 1


class WatchRecord(Record, frozen=True, omit_defaults=False):
    """One run, watched in one way, as of the last look."""

    run: str  # its name, or else its id
    run_id: str
    baseline: str | None  # likewise
    window: float | None  # seconds
    looked_at: float
    alerts: list[Alert]  # oldest first, with those that have ended
    follow_ups: list[FollowUp]

    @property
    def key(self) -> tuple[str, str | None, float | None]:
        return self.run, self.baseline, self.window


def load_watches(root: Path) -> list[WatchRecord]:
    """The latest look first."""
    path = state_path(root, "watch.json")
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=dict)
        if stored["format"] > FORMAT:
            raise RatchetError(
                f"{path} has format {stored['format']}; this Ratchet reads {FORMAT}. Upgrade it."
            )
        return msgspec.convert(stored["watches"], list[WatchRecord])
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError) as error:
        raise RatchetError(
            f"{path} is damaged ({error}). Restore it, or delete it to start afresh."
        ) from None


def save_watch(root: Path, watch: WatchRecord) -> None:
    others = [other for other in load_watches(root) if other.key != watch.key]
    write(
        state_path(root, "watch.json"), msgspec.json.encode({"format": FORMAT, "watches": [watch, *others]})
    )
