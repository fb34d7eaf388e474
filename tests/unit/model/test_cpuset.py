import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError

ids = st.sets(st.integers(0, 12) | st.integers(0, 1100))


@pytest.mark.parametrize(
    ("text", "printed"),
    [("", ""), (" \n", ""), ("0", "0"), ("3,1,2", "1-3"), (" 0-3, 8\n", "0-3,8"), ("0-4,2-6,6-6", "0-6")],
)
def test_lists_print_in_the_kernels_form(text: str, printed: str) -> None:
    assert str(CpuSet.parse(text)) == printed


@pytest.mark.parametrize("text", ["a", "-1", "1-", "1,,2", "1,", "1 2", "1-2-3", "0x1", "\u0663", "1.5"])
def test_a_malformed_list_is_refused_with_an_example(text: str) -> None:
    with pytest.raises(InputError, match="such as 0-3,8"):
        CpuSet.parse(text)


@pytest.mark.parametrize(("text", "message"), [("5-2", "write 2-5"), ("0-99999999999", "ids end at")])
def test_an_impossible_range_is_refused(text: str, message: str) -> None:
    with pytest.raises(InputError, match=message):
        CpuSet.parse(text)


@settings(derandomize=True, deadline=None)
@given(ids, ids)
def test_behaves_as_a_set(left: set[int], right: set[int]) -> None:
    a, b = CpuSet.of(left), CpuSet.of(right)
    assert CpuSet.parse(str(a)) == a
    assert (list(a), len(a), bool(a)) == (sorted(left), len(left), bool(left))
    assert (set(a | b), set(a & b), set(a - b)) == (left | right, left & right, left - right)
    assert CpuSet.union([a, b]) == a | b
    assert (a <= b) == (left <= right)
    assert {cpu for cpu in right | {-1} if cpu in a} == left & right


def test_only_a_set_with_cpus_has_a_lowest() -> None:
    assert CpuSet.parse("70,9").lowest == 9
    with pytest.raises(ValueError, match="empty"):
        _ = NO_CPUS.lowest
