"""What `ratchet proxy` says when it starts and when it stops."""

from typing import TYPE_CHECKING

from ratchet.text import plural

if TYPE_CHECKING:
    from ratchet.recorder.proxy.live import LiveRecorder


def ready_lines(address: str, upstream: str, run: str) -> list[str]:
    return [
        f"Relaying {address}/v1 to {upstream.partition('?')[0]}, into the run {run}. Ctrl-C stops.",
        f"For your agent: export OPENAI_BASE_URL={address}/v1",
        f"            or: export ANTHROPIC_BASE_URL={address}",
        f"            or: export GOOGLE_GEMINI_BASE_URL={address}",
        f"            or: export AZURE_OPENAI_ENDPOINT={address}",
    ]


def summary_lines(recorder: "LiveRecorder") -> list[str]:
    lost = f" Another {recorder.lost:,} could not be recorded." if recorder.lost else ""
    return [
        f"Recorded {plural(recorder.recorded, 'model call')}.{lost}",
        *(
            f"Not recorded: {plural(n, 'request')} to {path}."
            for path, n in recorder.unrecorded.most_common()
        ),
    ]
