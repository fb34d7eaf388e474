"""Tolerations, taint rules for other drivers, and status."""

import base64
import zlib

import pytest

from pinfold.model.device import OFFLINE, REPORT_ANNOTATION
from pinfold.patches.rules.eviction import evictions
from pinfold.patches.rules.foreign import listed, plan_rules
from pinfold.patches.rules.report import Entry, Order, Report, dated, encode_report, read_report
from pinfold.patches.rules.status import Finding, status_of
from testing.patches import make_patch, offline

ORDER = Order("d", OFFLINE, "hot", claim="uid", request="cpu", cpus="5", since="1970-01-01T00:01:40Z")
RESULT = {"driver": "dra.cpu", "pool": "n", "device": "d", "request": "cpu"}
HOT = {"key": OFFLINE, "value": "hot", "effect": "NoExecute"}
GPU = ("gpu", "n", "a")


def due(result=RESULT, uid="uid", requests=(), native=False):
    claim = {"metadata": {"uid": uid}, "spec": {"devices": {"requests": requests}}}
    return [one.due for one in evictions(claim, result, [ORDER], native=native)]


@pytest.mark.parametrize(
    ("tolerations", "times"),
    [
        ([], [100]),
        ([HOT], []),
        ([{"operator": "Exists", "effect": "NoExecute"}], []),
        ([HOT | {"value": "cold"}], [100]),
        ([HOT | {"effect": "NoSchedule"}], [100]),
        ([HOT, HOT | {"tolerationSeconds": 30}, HOT | {"tolerationSeconds": 60}], [130]),
        ([HOT | {"tolerationSeconds": -5}], [100]),
    ],
)
def test_tolerations_put_an_eviction_off(tolerations, times):
    assert due(RESULT | {"tolerations": tolerations}) == times


def test_tolerations_count_where_the_allocation_omits_them_though_not_for_kubernetes():
    requests = [{"name": "cpu", "exactly": {"tolerations": [HOT]}}]
    assert (due(requests=requests), due(requests=requests, native=True)) == ([], [100])


def test_an_order_is_for_one_claim_request_and_device():
    assert due(uid="other") == due(RESULT | {"request": "other"}) == due(RESULT | {"device": "e"}) == []


def test_an_order_keeps_its_first_date():
    fresh = Report(orders=(Order("d", OFFLINE, "hot", "uid"), Order("d", OFFLINE, "hot", "new")))
    assert [one.since for one in dated(fresh, [ORDER], "now").orders] == [ORDER.since, "now"]


def test_a_report_fits_an_annotation_and_a_damaged_one_tells_nothing():
    def read(text):
        return read_report({"metadata": {"annotations": {REPORT_ANNOTATION: text}}})

    text = encode_report(Report({f"uid-{n}": Entry(1, refusal="x" * 300) for n in range(2000)}, (ORDER,) * 9))
    assert len(text) < 256 << 10
    assert read(text).patches
    assert read('{"orders": 5}') == read("{") == read("zlib:AAAA") == read("zlib:é") == Report()
    for length, is_read in ((4 << 20, True), ((4 << 20) + 1, False)):
        packed = zlib.compress(b'{"patches": {"p": {"generation": 1}}}'.rjust(length))
        assert bool(read("zlib:" + base64.b64encode(packed).decode()).patches) == is_read


def test_a_rule_outlasts_its_drivers_restart_but_not_its_reason():
    patch = make_patch(filter={"driver": "gpu"}, attributes=offline("hot"))
    [rule], _ = plan_rules(patch, [GPU], [GPU], {})
    existing = {rule["metadata"]["name"]: rule}
    assert plan_rules(patch, [GPU], [GPU], existing) == plan_rules(patch, [], [], existing) == ([], [])
    other_reason = make_patch(filter={"driver": "gpu"}, attributes=offline("cold"))
    other_filter = make_patch(filter={"driver": "nic"}, attributes=offline("hot"))
    for now, present in ((patch, [GPU]), (other_reason, []), (other_filter, []), (None, [GPU])):
        assert plan_rules(now, [], present, existing) == ([], list(existing))


def test_only_a_pools_newest_slices_count():
    specs = [
        {"driver": "gpu", "pool": {"name": "n", "generation": n}, "devices": [{"name": f"d{n}"}]}
        for n in (1, 2)
    ]
    assert [one.id[2] for one in listed(specs)] == ["d2"]


def test_the_status_does_not_grow_with_the_cluster():
    findings = [Finding(f"n{n:04}", "dra.cpu", refusal="too much") for n in range(1000)]
    status = status_of(3, [*findings, Finding("a", "dra.cpu", 2), Finding("a", "dra.memory", 3)])
    assert (status["state"], status["matchedDevices"], status["matchedNodes"]) == ("PartlyRefused", 5, 1)
    assert status["refusals"] == [
        {"message": "too much", "driver": "dra.cpu", "nodes": 1000, "examples": ["n0000", "n0001", "n0002"]}
    ]
    assert status_of(3, [])["state"] == "NoMatch"
