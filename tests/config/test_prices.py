import pytest

from ratchet.config.prices import context_window
from ratchet.config.project import parse_config
from ratchet.errors import RatchetError


def test_a_known_model_has_its_list_price_unless_the_project_names_one():
    prices = parse_config("prices: {gpt-4o-mini: {input: 1, output: 2}}").prices
    assert prices.get("gpt-4o-mini").cost(1_000_000, 1_000_000, 0) == 3
    for name in ("gpt-4o", "openai/gpt-4o"):
        assert prices.get(name).cost(100_000, 10_000, 40_000) == pytest.approx(0.15 + 0.05 + 0.1)
    assert context_window("gpt-4o") == 128_000


@pytest.mark.parametrize("model", ["mine", "gpt-oss-20b", "deepseek-r1", "local:openai/gpt-4o"])
def test_a_model_that_anyone_can_host_has_no_list_price(model):
    assert model not in parse_config("").prices


def test_cache_writes_and_long_requests_cost_more():
    price = parse_config("").prices.get("claude-sonnet-4-5")
    assert price.cost(100_000, 0, 0, 100_000) == pytest.approx(0.375)
    assert price.cost(300_000, 0, 0) == pytest.approx(1.8)


def test_a_misspelt_price_names_the_setting():
    with pytest.raises(RatchetError, match=r"prices\.m\.cachd is not a setting\. Did you mean cached"):
        parse_config("prices: {m: {input: 1, output: 1, cachd: 1}}")
