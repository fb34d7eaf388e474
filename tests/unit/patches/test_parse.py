"""What is refused in a patch, and how it is said."""

import re

import pytest

from pinfold.model.device import OFFLINE
from pinfold.patches.rules.parse import PatchError
from pinfold.patches.rules.patch import PRIORITY
from testing.patches import make_patch, offline

GOLD = {"a.b/tier": {"string": "gold"}}


@pytest.mark.parametrize(
    ("devices", "complaint"),
    [
        ({}, "changes nothing"),
        ({"attributes": offline("hot")}, "set confirmEvictAll: true"),
        (
            {"filter": {"nodeSelector": {}}, "taints": [{"key": "a", "effect": "NoExecute"}]},
            "confirmEvictAll",
        ),
        ({"attributes": GOLD, "rank": 1}, "spec.devices.rank: unknown field"),
        ({"attributes": GOLD, "filter": {"Driver": "x"}}, "did you mean driver?"),
        ({"attributes": GOLD, "filter": {"device": None}}, "filter.device: it has no value"),
        ({"attributes": GOLD, "filter": {"cpus": ""}}, "names no CPU"),
        ({"attributes": GOLD, "filter": {"cpus": "3-1"}}, "runs backwards"),
        ({"attributes": GOLD, "filter": {"cpus": 1, "driver": "dra.memory"}}, "only dra.cpu has CPUs"),
        ({"attributes": GOLD, "filter": {"selectors": [{"cel": {}}]}}, "selectors[0]: it has no expression"),
        ({"attributes": GOLD, "offlineEffect": "NoSchedule"}, "nothing goes offline"),
        ({"attributes": GOLD, "priority": "high"}, "write a whole number"),
        ({"attributes": {"tier": {"string": "gold"}}}, "write DOMAIN/NAME"),
        ({"attributes": {"a.b/my-tier": {"string": "gold"}}}, "write DOMAIN/NAME"),
        ({"attributes": {"a.b/c": "gold"}}, "needs one typed value"),
        ({"attributes": {"a.b/c": {"string": "é" * 33}}}, "at most 64 bytes"),
        ({"attributes": {"a.b/c": {"version": "1.2"}}}, "semantic version"),
        ({"attributes": {PRIORITY: {"string": "1"}}}, "it is a number"),
        ({"attributes": {OFFLINE: {"null": {}}}}, "delete the patch that gives it"),
        ({"attributes": offline("too hot")}, "a word such as fw-upgrade"),
        ({"capacity": {"a.b/c": {"value": "500m"}}}, "a whole number"),
        ({"capacity": {"a.b/c": {"value": 1}}, "filter": {"cpus": 1}}, "belongs to a whole device"),
        ({"taints": [{"key": "a"}]}, "taints[0].effect: it is missing; write NoSchedule or NoExecute"),
        ({"taints": [{"key": "a b", "effect": "NoSchedule"}]}, "a label's name"),
    ],
)
def test_a_fault_is_named_with_its_remedy(devices, complaint):
    with pytest.raises(PatchError, match=re.escape(complaint)):
        make_patch(**devices)


@pytest.mark.parametrize(
    ("more", "effect"),
    [({"confirmEvictAll": True}, "NoExecute"), ({"offlineEffect": "NoSchedule"}, "NoSchedule")],
)
def test_an_empty_filter_passes_if_it_is_confirmed_or_evicts_nobody(more, effect):
    assert [taint.effect for taint in make_patch(attributes=offline("hot"), **more).taints] == [effect]
