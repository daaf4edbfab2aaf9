"""How each tool fares."""

from collections.abc import Sequence

from ratchet.api.groups import ToolError, ToolUse, by_tool
from ratchet.dashboard import controls, url
from ratchet.dashboard.charts import count, rate_bar
from ratchet.dashboard.filters import filter_bar, nothing_matches
from ratchet.dashboard.visit import Visit
from ratchet.reporting.amounts import duration
from ratchet.reporting.markup import Content, Html, badge, heading, joined, link, muted, notice, table, tag
from ratchet.text import plural, shorten

_MOST_INVENTED = 40
_MOST_ERRORS = 10  # of a tool, before they get a page of their own


def view(visit: Visit) -> Content:
    selected, bar = filter_bar(visit)
    if not selected.report.summary.episodes:
        return bar, nothing_matches()
    tools, start = by_tool(selected), url.offset()
    if not tools:
        return bar, notice("plain", "No tool was called in these episodes.")
    if chosen := next((tool for tool in tools if tool.stats.name == url.get("errors_of")), None):
        errors = _errors(chosen, chosen.errors[start : start + url.PAGE_SIZE])
        return (
            bar,
            link(url.filtered("tools"), "← All tools"),
            errors,
            controls.pager(len(chosen.errors), start),
        )
    real = [tool for tool in tools if not tool.invented]
    shown = real[start : start + url.PAGE_SIZE]
    timed = any(tool.stats.p50_ms is not None for tool in tools)

    def cells(tool: ToolUse) -> list[Content]:
        stats = tool.stats
        role = badge("changes state", title=f"{stats.mutates_source}: {stats.mutates_reason}")
        silent = badge(f"{stats.unanswered:,} with no result", "warn", "The success rate leaves them out.")
        return [
            joined(
                [
                    tag("code", shorten(stats.name, 80)),
                    stats.mutates and role,
                    stats.unanswered > 0 and silent,
                ],
                " ",
            ),
            _calls(stats.calls, tool.episodes.called, called=stats.name),
            _calls(stats.errors, tool.episodes.failed, error_tool=stats.name),
            rate_bar(stats.success_rate, stats.interval),
            *([duration(stats.p50_ms), duration(stats.p95_ms)] if timed else []),
        ]

    calls, failed = sum(tool.stats.calls for tool in tools), sum(tool.stats.errors for tool in tools)
    times = [">Median time", ">Slowest 5%"] * timed
    return (
        bar,
        heading(f"{plural(failed, 'error')} in {plural(calls, 'tool call')}", level=1),
        table(["*Tool", ">Calls", ">Errors", "Success, with its 95% interval", *times], map(cells, shown)),
        controls.pager(len(real), start),
        _invented([tool for tool in tools if tool.invented]),
        (_errors(tool, tool.errors[:_MOST_ERRORS]) for tool in shown if tool.errors),
    )


def _calls(calls: int, episodes: int, **wanted: str) -> Content:
    """A list is of episodes, so the figure that opens it is theirs."""
    address = url.filtered("episodes", **wanted)
    return (
        (calls, muted(" in "), count(episodes, address), muted(" episode", "s" * (episodes > 1)))
        if calls
        else muted(0)
    )


def _invented(tools: Sequence[ToolUse]) -> Html | None:
    """A weak model makes up dozens of names, which would bury the real tools."""
    if not tools:
        return None
    names = (
        link(url.filtered("episodes", called=t.stats.name), shorten(t.stats.name, 40))
        for t in tools[:_MOST_INVENTED]
    )
    title = f"{plural(sum(tool.stats.calls for tool in tools), 'call')} to tools that do not exist: "
    return notice("warn", tag("b", title), joined([*names, "…" * (len(tools) > _MOST_INVENTED)], ", "))


def _errors(tool: ToolUse, errors: Sequence[ToolError]) -> Html:
    stats = tool.stats

    def cells(error: ToolError) -> list[Content]:
        wanted = {"error_tool": stats.name, "error": error.template}
        example = "*" in error.template and tag(".muted.small", shorten(error.example or "", 200))
        name = link(url.filtered("episodes", **wanted), shorten(error.template, 200))
        return [(name, example), _calls(error.calls, error.episodes, **wanted)]

    telling: list[list[Content]] = [
        [
            joined(
                [
                    tag("code", shorten(t.argument, 60)),
                    t.value,
                    not t.significant and badge("could be chance"),
                ],
                " ",
            ),
            f"{t.failing:,} of {t.of_failing:,}",
            f"{t.good:,} of {t.of_good:,}",
        ]
        for t in stats.telling_arguments
    ]
    recovery = f"After {stats.recovered:,} of {plural(stats.errors, 'error')}, a later call of it worked"
    every = link(url.filtered("tools", errors_of=stats.name), f"All {len(tool.errors):,} kinds of error")
    return tag(
        ".card",
        heading(
            tag("code", shorten(stats.name, 80)),
            muted(recovery, f"; {stats.retries:,} retried" * bool(stats.retries)),
        ),
        tag(
            ".pair.apart",
            tag(
                "",
                table(["*Error", ">Calls"], map(cells, errors)),
                len(errors) < len(tool.errors) and not url.get("errors_of") and every,
            ),
            bool(telling)
            and table(["*Argument that goes with errors", ">In failed calls", ">In the others"], telling),
        ),
    )
