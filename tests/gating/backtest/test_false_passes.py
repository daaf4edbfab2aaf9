"""Ways in which a change could pass on evidence that is not there."""

from msgspec.structs import replace

from ratchet.gating.backtest.outcomes import _alike
from tests.support import desk
from tests.support.apis import any_api

BY_DETECTOR = ("--detector", "checks.py:cancels_shipped", "--json")


def failed(result):
    return [one["name"] for one in result.json["guardrails"] if not one["ok"]]


def test_copies_of_a_conversation_count_once(imported, backtest):
    imported([desk.conversation(n % 3) | {"id": f"c{n}"} for n in range(30)])
    result = backtest(desk.FIX, *BY_DETECTOR)
    assert (result.json["passed"], result.json["conversations"]) == (False, 3)


def test_a_good_write_made_twice_is_a_new_write(imported, backtest, server):
    def twice(steps, tools):
        said = desk.agent(steps)
        if desk.FIX in steps[0].content and said.calls and said.calls[0].name == "cancel_order":
            return replace(said, calls=(said.calls[0], replace(said.calls[0], id="again")))
        return said

    imported(desk.logs(30))
    server.script = any_api(twice)
    assert failed(backtest(desk.FIX, *BY_DETECTOR)) == ["new writes"]


def test_errors_do_not_hide_a_rare_tool_that_is_given_up(imported, backtest, server):
    def overflows(request):
        system, asked, last = (request["messages"][n] for n in (0, 1, -1))
        if desk.NO_VOUCHERS in system["content"] and last["role"] == "tool" and "late" in asked["content"]:
            return 400, {"error": {"message": "Too long.", "code": "context_length_exceeded"}}, {}
        return desk.script(request)

    imported([desk.conversation(n, late=n % 50 == 1) for n in range(200)])
    server.script = overflows
    result = backtest(f"{desk.FIX} {desk.NO_VOUCHERS}", *BY_DETECTOR, "--sample", 30)
    assert failed(result) == ["rare tools"]


def test_long_arguments_are_alike_only_with_the_same_numbers():
    update = "UPDATE orders SET state = 1 WHERE id = 7"
    assert not _alike(update, "DROP TABLE orders") and not _alike(update, update.replace("7", "8"))
    assert _alike("The customer wants order 7 refunded", "Order 7 should be refunded to them")
