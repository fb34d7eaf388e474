import pytest

from lab.waiting import WaitTimeoutError, wait_for


def test_returns_the_first_truthy_value():
    values = iter([None, [], "found", "later"])
    assert wait_for("a value", lambda: next(values), interval=0) == "found"


@pytest.mark.parametrize(
    ("fn", "last"),
    [(list, r"last value: \[\]"), (lambda: {}["phase"], "last error: KeyError: 'phase'")],
)
def test_a_timeout_says_what_was_awaited_and_last_seen(fn, last):
    with pytest.raises(WaitTimeoutError, match=f"for the pod; {last}"):
        wait_for("the pod", fn, timeout=0)
