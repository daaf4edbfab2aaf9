import json
import re

import pytest

from ratchet.cases import Case, ToolResult
from ratchet.personal import disguise

NUMBERS = [
    "+44 (0)20 7946 0958",
    "+14155550132",
    "+49 30 901820",
    "(415) 555-0132",
    "415.867.5309",
    "1-800-867-5309",
    "06 12 34 56 78",
    "07911123456",
    "030/12345678",
    "090-1234-5678",
    "138 0013 8000",
    "(11) 91234-5678",
    "(415)8675309",
    "8 (916) 123-45-67",
    "98765 43210",
    "612 345 678",
    "4111 1111 1111 1003",
    "4000-0000-0000-0002",
    "4242424242424242",
    "3782 822463 10005",
]


@pytest.mark.parametrize("number", NUMBERS)
@pytest.mark.parametrize("around", ["It is {}.", "{}", "号码{}谢谢", '{{"a": "x\\n{}"}}', "{}, 12/26"])
def test_a_number_gets_a_stand_in_of_the_same_form(number, around):
    text = around.format(number)
    new = disguise(text)
    assert number not in new
    assert re.sub(r"\d", "0", new) == re.sub(r"\d", "0", text)
    assert disguise(new) == new


@pytest.mark.parametrize(
    ("around", "number"),
    [
        ("card #{}", "4111111111111111"),
        ("42,{},12/27", "4111111111111111"),
        ("Pat,42,{},7", "415-867-5309"),
        ("my line #{}", "415-867-5309"),
        ("{}x12", "415-867-5309"),
        ("212-555-0132/{}", "415-867-5309"),
        ("{}/212-555-0132", "415-867-5309"),
        ("contact me on {}", "4158675309"),
        ("you can call {}", "4158675309"),
        ("Call back number: {}", "9876543210"),
        ("Phone:\n{}", "4158675309"),
        ("mi móvil es {}", "612345678"),
        ("请联系我{}", "13812345678"),
    ],
)
def test_a_number_is_found_by_what_is_around_it(around, number):
    assert number not in disguise(around.format(number))


@pytest.mark.parametrize(
    "text",
    [
        "on 2024-03-04 10:30, or 01.02.2024 10:30",
        "order 1234567890 at 1709548200123, #W0012345678",
        "it rose by +12.3456789 to 1,234,567.89 or 12 345 678",
        "call me on 2024-03-04",
        "I called about order #1234567890, which cost 1 612 345 678",
        "192.168.100.1000 and v1.22.333",
        "550e8400-e29b-41d4-a716-446655440000, 112-1234567-1234567",
        "pass@1, logo@2x.png, react@18.2.0, @alice",
    ],
)
def test_other_text_stays(text):
    assert disguise(text) == text


def test_an_address_is_the_same_person_however_it_is_written():
    new = disguise(["Pat.O'Neil@Shop.co.uk", "邮箱是pat.o'neil@shop.co.uk。", "?to=pat.o'neil%40shop.co.uk"])
    assert re.fullmatch(r"person\d{5}@example\.com", new[0])
    assert new[1:] == [f"邮箱是{new[0]}。", f"?to={new[0].replace('@', '%40')}"]
    assert disguise("sam@shop.co.uk") != new[0] == disguise(new[0])
    assert json.loads(disguise(json.dumps("to:\nsam@shop.co.uk"))) == disguise("to:\nsam@shop.co.uk")
    assert "sam" not in disguise("I am sam@sho…")


def test_a_case_still_fits_its_recorded_calls():
    found = ToolResult("find", '{"sam@shop.com": 1}', {"number": 4158675309, "phone": "2125551234"})
    new = disguise(Case("c", "I am sam@shop.com, on (415) 867-5309", tool_results=(found,)))
    address, phone = re.fullmatch(r"I am (.*), on (.*)", new.input).groups()
    assert new.tool_results[0].arguments["number"] == int(re.sub(r"\D", "", phone)) != 4158675309
    assert new.tool_results[0].arguments["phone"] != "2125551234"
    assert json.loads(new.tool_results[0].result) == {address: 1}


def test_a_card_keeps_its_last_four_and_a_right_check_digit():
    new = disguise("4242424242424242")
    doubled = "".join(str(2 * int(digit)) for digit in new[::2])
    assert new.endswith("4242") and sum(map(int, doubled + new[1::2])) % 10 == 0


def test_what_the_agent_itself_gives_out_stays():
    new = disguise("Ask help@shop.com or 800-867-5309, sam@shop.com", keep="help@shop.com, (800) 867 5309")
    assert new.startswith("Ask help@shop.com or 800-867-5309, person")
