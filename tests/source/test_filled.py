import random

import pytest

from ratchet.source.filled import Rewrite, forms_of, moments_in, readable

NAMES = ["Ann Lee", "Bob", "Chloé de Vries", "Dev Rao", "Eve O'Neil"]
OLD = "You work for Acme. Today is {date}.\nYou are speaking with {name}.\n\nRefund any order.\nBe brief."
RULE = "Refund only delivered orders."


def filled(template, n, date="2024-05-{:02}"):
    return template.format(date=date.format(n + 10), name=NAMES[n % 5])


def edited(template, new, **how):
    prompts = [filled(template, n, **how) for n in range(15)]
    (form,) = forms_of(prompts)
    return [form.rewrite(new)(prompt) for prompt in prompts]


@pytest.mark.parametrize(
    ("date", "name"),
    [
        ("{date}", "{name}"),
        ("{{ today }}", "${user.name}"),
        ("{value_1}", "{value_2}"),
        ("2024-05-12", "Chloé de Vries"),
        ("2031-01-01", "Jane Doe"),
        ("<DATE>", "[customer name]"),
        ("", ""),
    ],
)
def test_each_prompt_keeps_its_values_however_the_new_text_writes_them(date, name):
    wanted = OLD.replace("Refund any order.", RULE)
    new = wanted.replace("{date}", date).replace("{name}", name) + "\n"
    assert edited(OLD, new) == [filled(wanted, n) for n in range(15)]


def test_a_sentence_with_a_value_stays_though_the_new_text_leaves_it_out():
    found = edited(OLD, f"You work for Acme.\n\n{RULE}\nBe brief.")
    assert found == [filled(OLD.replace("Refund any order.", RULE), n) for n in range(15)]


def test_a_rule_in_the_place_of_a_value_s_line_is_not_taken_for_the_value():
    found = edited("Help the customers of Acme.\nDate: {date}", "Help the customers of Acme.\nNever refund")
    assert found[0] == "Help the customers of Acme.\nDate: 2024-05-10\nNever refund"


@pytest.mark.parametrize(
    "wanted",
    [
        "You work for Acme. The date: {date}.\nGreet {name} by name.\n\nRefund any order.\nBe brief.",
        "You work for Acme.\nYou are speaking with {name}.\n\nRefund any order.\nBe brief. Today is {date}.",
        "You work for Acme. Today is {date}.\nYou are speaking with {name}, who is in a hurry.\n\nBe brief.",
    ],
)
@pytest.mark.parametrize("example", [False, True])
def test_the_wording_around_a_value_may_change_or_move(wanted, example):
    new = filled(wanted, 3) if example else wanted
    assert edited(OLD, new) == [filled(wanted, n) for n in range(15)]


@pytest.mark.parametrize("date", ["May {}, 2024", "Monday 3 May 2024"])
def test_a_placeholder_stands_for_the_whole_value_though_part_or_all_of_it_never_varied(date):
    found = edited(OLD, f"{OLD} {RULE}", date=date)
    assert found == [filled(f"{OLD} {RULE}", n, date) for n in range(15)]


def test_a_long_passage_that_differs_in_every_prompt_is_a_value():
    draw = random.Random(0)
    words = ["the", "parcel", "refund", "days", "of", "from", "store", "credit", "is", "only", "within"]
    passages = [" ".join(draw.choices(words, k=150)) for _ in range(40)]
    prompts = [f"Answer from these notes only.\nNotes:\n{passage}\nBe brief." for passage in passages]
    (form,) = forms_of(prompts)
    rewrite = form.rewrite("Answer from these notes only.\nNotes:\n{notes}\nBe brief. Cite them.")
    assert [rewrite(prompt) for prompt in prompts] == [f"{prompt} Cite them." for prompt in prompts]


def test_two_agents_that_share_most_of_a_prompt_have_a_form_each():
    billing = f"{OLD}\nYou handle invoices, card payments and disputes about any charge."
    repairs = f"{OLD}\nHelp them find out why their device will not start up."
    prompts = [filled(billing, n) for n in range(12)] + [filled(repairs, n) for n in range(8)]
    first, second = forms_of(prompts)
    assert readable(first.text) == billing.format(date="{value_1}", name="{value_2}")
    new = repairs.replace("Refund any order.", RULE)
    assert second.likeness(new) > first.likeness(new) + 10
    assert second.rewrite(new)(prompts[0]) is None


def test_values_in_a_script_without_spaces():
    prompts = [f"你是客服。今天是{day}日。可以退款。" for day in range(10, 20)]
    (form,) = forms_of(prompts)
    assert (
        form.rewrite("你是客服。今天是{day}日。不可以退款。")(prompts[2])
        == "你是客服。今天是12日。不可以退款。"
    )


def test_an_unchanged_text_changes_no_byte():
    prompts = [f"\n{filled(OLD, n)}\n".replace("\n", "\r\n") for n in range(9)]
    (form,) = forms_of(prompts)
    assert [form.rewrite(OLD)(prompt) for prompt in prompts] == prompts


def test_a_template_from_the_source_is_edited_inside_a_longer_prompt():
    old = 'Greet {name}. Reply as {{"text": "..."}}.'
    rewrite = Rewrite.of_template(old, f"{RULE} {old} Thank {{name}}.")
    sent = 'Header.\nGreet Ann. Reply as {"text": "..."}.\nFooter.'
    assert rewrite(sent) == f'Header.\n{RULE} Greet Ann. Reply as {{"text": "..."}}. Thank Ann.\nFooter.'
    assert rewrite("Another prompt.") is None
    with pytest.raises(ValueError, match="tier"):
        Rewrite.of_template(old, f"{old} They are {{tier}}.")


@pytest.mark.parametrize(
    "moment",
    ["2026-12-30", "30.12.2026", "12/30/26", "Dec 30", "30th December", "May {value_1}", "Friday", "9:41"],
)
def test_a_date_or_a_time_is_found(moment):
    assert moments_in(f"You may refund 12.50 in 30 days. It is {moment}.") == [moment]
