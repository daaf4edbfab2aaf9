"""What a backtest adds to the report of a verdict: its counts, and the decisions that changed."""

from collections.abc import Callable, Iterator, Sequence

from ratchet.asking import Estimate
from ratchet.gating.backtest.figures import BacktestFigures, ChangedDecision, Shift
from ratchet.reporting import amounts
from ratchet.reporting.markup import Content, Html, details, link, muted, tag, ticked
from ratchet.text import markdown_text, plural, shorten

_LOW_FIDELITY = 0.7
_MOST_SHIFTS = 8  # in the terminal and in Markdown
_FEWEST_IN_SLICE = 5  # units, for a doubtful drop to be worth a line
_WIDTH = 200

StepAddress = Callable[[str, int], str]  # of an episode's step, where a page can show it


def estimate_sentence(estimate: Estimate, conversations: int) -> str:
    return (
        f"Testing on up to {plural(conversations, 'conversation')} takes about "
        f"{plural(estimate.requests, 'request')}, {amounts.estimated_cost(estimate)}. It may stop early."
    )


def search_estimate_sentence(most: Estimate) -> str:
    return (
        f"The search and the test take at most about {plural(most.requests, 'request')}, "
        f"{amounts.estimated_cost(most)}. Both may stop early."
    )


def backtest_facts(found: BacktestFigures) -> Iterator[tuple[str, str]]:
    if found.resolved:
        before, after = (f"{n:,} ({n / found.resolved:.1%})" for n in (found.wrong_before, found.wrong_after))
        by = f"model-labelled by {found.scored_by}" if found.model_labelled else f"by {found.scored_by}"
        yield "Wrong decisions", f"{before} before, {after} after, of {found.resolved:,}; {by}"
    if found.unresolved or found.unresolved_before:
        extra = max(0, found.unresolved - found.unresolved_before)
        charged = f"; the {extra:,} extra count against the change" if extra else ""
        yield "Unresolved", f"{found.unresolved_before:,} before, {found.unresolved:,} after{charged}"
    if found.fidelity is not None:
        total = f"{plural(found.decisions, 'decision')} in {plural(found.conversations, 'conversation')}"
        yield "Fidelity", f"the control did what the log did in {found.fidelity:.0%} of {total}"
        yield "Changed", f"{plural(found.decisions_changed, 'decision')}, beyond the control's own noise"
    for one in found.slices:
        if one.worse > one.better and (one.clearly_worse or one.units >= _FEWEST_IN_SLICE):
            sure = "CLEARLY WORSE" if one.clearly_worse else "which could be chance"
            yield "Slice", f"{shorten(one.name, 80)}: {one}, {sure}"


def backtest_notes(found: BacktestFigures) -> Iterator[tuple[str, str]]:
    cost = "" if found.cost is None else f", at a cost of {amounts.cost(found.cost)}"
    yield "Sent", f"{plural(found.requests, 'request')}{cost}; no tool was run"
    for note in found.notes:
        yield "Log", note


def backtest_warnings(found: BacktestFigures) -> Iterator[str]:
    if found.fidelity is not None and found.fidelity < _LOW_FIDELITY:
        yield (
            "Fidelity is low. The model, its parameters or its tools may differ from those that wrote the "
            "log, so the verdict is about the agent as it was replayed."
        )


def shifts_text(shifts: Sequence[Shift]) -> Iterator[str]:
    for shift in shifts[:_MOST_SHIFTS]:
        example = shift.examples[0]
        yield f"\n{_title(shift)}"
        yield f"  user:   {shorten(example.asked, _WIDTH)}"
        for label, text, fault in zip(("before:", "after: "), *_sides(example), strict=True):
            yield f"  {label} {shorten(text, _WIDTH)}" + (
                f"  [wrong: {shorten(fault, _WIDTH)}]" if fault else ""
            )


def shifts_markdown(shifts: Sequence[Shift]) -> Iterator[str]:
    for shift in shifts[:_MOST_SHIFTS]:
        lines = ["| The user said | Before | After |", "|---|---|---|"]
        for example in shift.examples[:2]:
            cells = [markdown_text(shorten(example.asked, _WIDTH))]
            for text, fault in zip(*_sides(example), strict=True):
                wrong = f" **Wrong:** {markdown_text(shorten(fault, _WIDTH))}" if fault else ""
                cells.append(markdown_text(shorten(text, _WIDTH)) + wrong)
            lines.append(f"| {' | '.join(cells)} |")
        yield f"**{markdown_text(_title(shift).replace('`', ''))}**\n\n" + "\n".join(lines)


def shifts_html(shifts: Sequence[Shift], step_address: StepAddress | None) -> Content:
    def side(name: str, text: str, fault: str) -> Html:
        wrong = fault and tag(".remark", f"Wrong: {fault}")
        return tag(
            ".step.assistant" + ".fault" * bool(fault),
            tag(".who", tag("b", name)),
            tag(".prose", text),
            wrong,
        )

    def example(one: ChangedDecision) -> Content:
        logged = step_address and muted(link(step_address(one.episode, one.step), "Open the conversation"))
        return tag(
            ".example",
            tag(".step.user", tag(".who", tag("b", "User"), logged), tag(".prose", one.asked)),
            tag(".pair", map(side, ("Before", "After"), *_sides(one))),
        )

    return [details(ticked(_title(one)), map(example, one.examples), opened=one.clear) for one in shifts]


def _title(shift: Shift) -> str:
    effects = [f"{n:,} {word}" for n, word in ((shift.fixed, "now right"), (shift.broken, "now wrong")) if n]
    effects += [] if shift.clear else ["could be the control's noise"]
    title = f"{shift.title[0].upper()}{shift.title[1:]} in {shift.decisions:,}"
    return f"{title} ({', '.join(effects)})" if effects else title


def _sides(example: ChangedDecision) -> tuple[tuple[str, str], tuple[str, str]]:
    return (example.before, example.after), (example.fault_before, example.fault_after)
