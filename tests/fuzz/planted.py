"""Parsers with a fault each, to show that the runner finds it. Only a mutation sets it off."""

import re
import signal
import sys
from pathlib import Path

from hypothesis import strategies as st

from tests.fuzz.runner import Plan, fuzz
from tests.fuzz.target import Target


def _number(data):
    if not re.fullmatch(rb"[0-9]{1,11}", data):
        raise ValueError
    return int(data)


def _crashes(data):
    return 1 / _number(data)


def _spins(data):
    return _number(data) > 1 << 31 and sum(range(1 << 60))


def _blocks(data):
    return _number(data) > 1 << 31 and signal.pause()


def _swells(data):
    return _number(data) > 1 << 31 and bytearray(512 << 20)


def _misprints(number):
    assert int(str(number)[:4]) == number


if __name__ == "__main__":
    for name, read, verify, seconds in (
        ("sound", _number, str, 3),
        ("crashes", _crashes, str, 3),
        ("spins", _spins, str, 0.2),
        ("blocks", _blocks, str, 0.05),
        ("swells", _swells, str, 3),
        ("misprints", _number, _misprints, 3),
    ):
        target = Target(name, st.just(b"7"), read, ValueError, verify, seconds)
        print(fuzz(target, Plan(0, Path(sys.argv[1]), examples=60, growth=4)))
