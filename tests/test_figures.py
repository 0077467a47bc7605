import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from planloom.pages.templating import TEMPLATES
from planloom.plumbing.figures import dollars, percent


@pytest.mark.parametrize(
    ("amount", "shown"),
    [
        (0, "$0.00"),
        (0.003, "$0.003"),
        (0.00000042, "$0.00000042"),
        (0.01234, "$0.012"),
        (0.0999, "$0.10"),
        (0.254, "$0.25"),
        (5, "$5.00"),
        (1249.999, "$1,250.00"),
    ],
)
def test_dollars(amount, shown):
    assert dollars(amount) == shown


@pytest.mark.parametrize(
    ("share", "places", "shown"),
    [
        (0, 0, "0%"),
        (1, 0, "100%"),
        (1, 1, "100.0%"),
        (1 / 3, 0, "33%"),
        (249 / 250, 0, "99.6%"),
        (1 / 5000, 0, "0.02%"),
        (4999 / 5000, 1, "99.98%"),
        (2.5, 0, "250%"),
        (sum([0.1] * 3) / 0.3, 0, "100%"),
        (-1e-17, 0, "0%"),
    ],
)
def test_percent(share, places, shown):
    assert percent(share, places) == shown


@settings(derandomize=True, database=None, deadline=None)
@given(st.floats(1e-12, 1e9), st.integers(1, 10**4), st.integers(1, 10**9))
def test_a_cost_is_shown_within_a_twentieth_and_a_part_is_neither_none_nor_all(amount, few, many):
    assert float(dollars(amount)[1:].replace(",", "")) == pytest.approx(amount, rel=0.05, abs=0)
    for part in (few, many):
        assert 0 < float(percent(part / (few + many))[:-1]) < 100


def test_templates_have_both_as_filters():
    assert TEMPLATES.from_string("{{ 0.003 | dollars }} {{ 0.996 | percent }}").render() == "$0.003 99.6%"
