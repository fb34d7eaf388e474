"""When each taint was added. The server dates an undated one anew, which restarts `tolerationSeconds`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Dates = dict[tuple[str, str, str, str], str]  # By device, key, value and effect.


def dates_in(specs: Iterable[Mapping[str, Any]]) -> Dates:
    return {key: taint["timeAdded"] for key, taint in _taints(specs) if taint.get("timeAdded")}


def add_dates(specs: Iterable[Mapping[str, Any]], known: Dates, now: str) -> None:
    for key, taint in _taints(specs):
        taint["timeAdded"] = known.get(key, now)


def _taints(specs: Iterable[Mapping[str, Any]]) -> Iterator[tuple[tuple[str, str, str, str], dict[str, Any]]]:
    for spec in specs:
        for device in spec.get("devices") or ():
            for taint in device.get("taints") or ():
                yield (device["name"], taint["key"], taint.get("value", ""), taint["effect"]), taint
