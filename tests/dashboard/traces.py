"""Episodes that are hard to show."""

from ratchet.records import Episode, ExpectedCall, Run, Score, Step, ToolCall


def attempt(episode_id, run, case, passed, amount=5, **fields):
    call = ToolCall("refund", {"order": "A1", "amount": amount}, "c1")
    steps = (
        Step("user", f"Refund order A1 for case {case}"),
        Step("assistant", calls=(call,)),
        Step("tool", "done", name="refund", call_id="c1"),
        Step("assistant", "Refunded."),
    )
    expected = (ExpectedCall("refund", {"order": "A1", "amount": 5}),)
    usual = {"steps": steps, "scores": (Score("calls", passed),), "expected_calls": expected}
    return Episode(episode_id, run, case_id=case, **usual | fields)


def write_hostile(store, trap):
    """Markup that points at `trap`, in every field that a page shows. Returns that text."""
    text = f'"\'><img src="{trap}/i" onerror="window.hit=1"><a href="{trap}/a">x</a>'
    text += f" ![m]({trap}/m) [l]({trap}/l) :red[r]"
    steps = (
        Step("system", text),
        Step("user", text),
        Step("assistant", text, (ToolCall(text, {text: text}, "c"),), model=text, latency_ms=5),
        Step("tool", text, name=text, call_id="c", error="tool_error", latency_ms=5),
        Step(
            "event", f"<script>window.hit=1</script><style>*{{background:url({trap}/s)}}</style>", name=text
        ),
    )
    runs = [Run(f"r{n}", text, suite=text, created_at=n + 1.0, finished_at=9.0) for n in range(2)]
    episodes = [
        Episode(
            f"e{n}",
            f"r{n}",
            steps,
            error=text,
            output=text,
            scores=(Score(text, n == 0, reason=text),),
            model=text,
            case_id=text,
            tags=(text,),
            expected=text,
            expected_calls=(ExpectedCall(text, {text: text + "!"}),),
        )
        for n in range(2)
    ]
    store.write(runs=runs, episodes=episodes)
    return text


def write_long(store):
    """501 steps with nested spans. The call at step 349 is wrong, and its result is a megabyte long."""
    steps = [Step("user", "Go through the ledger.", started_at=1000.0)]
    for n in range(250):
        call = (
            ToolCall("refund", {"amount": 7}, f"c{n}")
            if n == 174
            else ToolCall("get_row", {"row": n}, f"c{n}")
        )
        result = "0123456789" * 99_999 + "THE-END-OF" if n == 174 else f"row {n}"
        steps.append(Step("assistant", calls=(call,), started_at=1000.0 + n, latency_ms=700))
        times = {"started_at": 1000.7 + n, "latency_ms": 300}
        steps.append(Step("tool", result, name=call.name, call_id=call.id, parent=len(steps) - 1, **times))
    expected = (ExpectedCall("refund", {"amount": 5}),)
    episode = Episode("long", "r", tuple(steps), scores=(Score("reward", False),), expected_calls=expected)
    store.write(runs=[Run("r", "long", "import")], episodes=[episode])
