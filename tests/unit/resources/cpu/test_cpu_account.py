"""What the scheduler must not sell of a node's CPUs, and the claims that a node turns away."""

from dataclasses import replace

import pytest

from pinfold.core import containers
from pinfold.model.books import KubeletBooks
from pinfold.model.device import Carving
from pinfold.model.errors import ClaimError
from pinfold.resources.cpu.pod_requests import PodRequests
from pinfold.resources.cpu.rules import booking
from pinfold.resources.cpu.rules.account import cpu_accounts, requests_behind
from pinfold.resources.cpu.rules.reshape import carved
from pinfold.resources.cpu.rules.state import CpuState
from testing.fake_runtime import cpu_shares
from testing.sysfs import write_files
from testing.values import EIGHT_CPUS, claim, container, cpus, injected, node_state, share, with_claim


def node_with(allocatable=8000, **config):
    books = KubeletBooks({"cpu": 8000}, {"cpu": allocatable})
    return replace(node_state(**config), kubelet=books, namespace="pinfold")


def two_cpus(pod="db", **fields):
    return claim(pod, share(2), pod_uids=(f"pod-{pod}",), **fields)


def run(node, name, request, *, pod=None, total=None, holds=None, **sandbox):
    env = injected(CpuState.of(node).grants[f"uid-{holds}"]) if holds else None
    new = container(name, pod, env, request=request)
    new = replace(
        new, sandbox=replace(new.sandbox, cpu_request=request if total is None else total, **sandbox)
    )
    return containers.create(node, new).node


def weight(millicores):
    return 1 + (cpu_shares(millicores) - 2) * 9999 // 262142


def cgroups(**requests):
    found = {f"pod-{pod}": requests_behind(weight(amount), is_v2=True) for pod, amount in requests.items()}
    return lambda uid: found.get(uid, range(0))


def account(node, *arguments, **options):
    (found,) = cpu_accounts(node, *arguments, **options)
    return found


def test_a_weight_stands_for_exactly_the_requests_that_give_it():
    for request in (*range(3000), 255_999, 256_000):
        for is_v2, weigh in ((True, weight), (False, cpu_shares)):
            possible = requests_behind(weigh(request), is_v2=is_v2)
            assert request in possible
            assert weigh(possible[0]) == weigh(possible[-1]) == weigh(request)


@pytest.mark.parametrize(
    "path",
    [
        "kubepods/poda-b/cpu.weight",
        "kubepods/burstable/poda-b/cpu.weight",
        "kubepods.slice/kubepods-poda_b.slice/cpu.weight",
        "k.slice/k-kubepods.slice/k-kubepods-burstable.slice/k-kubepods-burstable-poda_b.slice/cpu.weight",
    ],
)
def test_a_pods_cgroup_is_found_by_its_uid(tmp_path, path):
    write_files(tmp_path, {"cgroup.controllers": "cpu", path: "79"})
    request_of = PodRequests(tmp_path).reader()
    assert 2000 in request_of("a-b")
    assert not request_of("other")


@pytest.mark.parametrize(
    ("allocatable", "reserved", "withheld"),
    [
        (8000, "", 0),
        (7500, "", 0),
        (8000, "0-1", 2000),
        (7500, "0-1", 1500),
        (6000, "0-1", 0),
        (5000, "0", 0),
    ],
)
def test_only_what_is_reserved_beyond_the_kubelets_amount_is_withheld(allocatable, reserved, withheld):
    assert account(node_with(allocatable, reserved=cpus(reserved))).withheld == withheld


def test_drained_unplugged_and_barred_cpus_are_withheld_once_each():
    node = replace(node_with(machine=replace(EIGHT_CPUS, barred=cpus("7"))), unplugged=cpus("5-6"))
    node = carved(node, Carving(cpus("4-5"), vacated=cpus("4-5")))
    assert (account(node).pool, account(node).withheld) == (4000, 4000)
    restarted = KubeletBooks({"cpu": 6000}, {"cpu": 6000})  # It has counted the CPUs anew.
    assert account(replace(node, kubelet=restarted)).withheld == 2000


def test_a_pod_that_tests_drained_cpus_is_not_told_to_request_them():
    node = run(with_claim(node_with(), two_cpus()), "db", 0, holds="db")
    held = CpuState.of(node).claimed
    drained = account(carved(node, Carving(held, vacated=held)))
    assert (len(account(node).uncovered), drained.uncovered, drained.withheld) == (1, (), 2000)


def test_isolated_cpus_are_for_sale_and_show_only_in_a_shortfall():
    found = account(run(node_with(machine=replace(EIGHT_CPUS, isolated=cpus("4-7"))), "web", 5000))
    assert (found.withheld, found.shortfall) == (0, 1000)


def test_only_pinfolds_own_placeholders_are_left_out():
    node = run(node_with(), "ours", 3000, is_labelled=True, namespace="pinfold")
    assert account(run(node, "theirs", 500, is_labelled=True)).requested == 500


@pytest.mark.parametrize("request_of", [cgroups(), cgroups(db=3000)])
def test_nothing_is_withheld_at_any_moment_of_a_covered_pods_life(request_of):
    pod = {"pod": "db", "total": 3000}
    states = [with_claim(node_with(), two_cpus())]
    states.append(run(states[-1], "init", 3000, **pod))
    states.append(containers.stop(states[-1], "init").node)
    states.append(run(states[-1], "sidecar", 333, **pod))
    states.append(run(states[-1], "app", 2000, holds="db", **pod))
    states.append(containers.stop(states[-1], "app").node)
    states.append(containers.sandbox_stopped(states[-1], container("db").sandbox).node)
    found = [account(node, request_of) for node in states]
    assert [(one.withheld, one.uncovered) for one in found] == [(0, ())] * 7
    assert [one.requested for one in found] == [0, 1000, 0, 333, 333, 333, 0]


def test_a_slipped_pods_claim_is_withheld_from_before_its_sandbox_and_between_its_containers():
    request_of, booked = cgroups(db=500), with_claim(node_with(), two_cpus())
    running = run(booked, "db", 500, holds="db")
    for node in (booked, running, containers.stop(running, "db").node):
        assert account(node, request_of).withheld == 1500
    (uncovered,) = account(running, request_of).uncovered
    assert (uncovered.pod.name, uncovered.claimed, uncovered.lacking) == ("db", 2000, 1500)
    assert account(running, request_of, is_mapped=True).withheld == 0


def test_a_sidecars_request_covers_no_claim():
    node = run(with_claim(node_with(), two_cpus()), "sidecar", 500, pod="db", total=2000)
    found = account(run(node, "app", 1500, pod="db", total=2000, holds="db"))
    assert (found.requested, found.withheld) == (500, 500)


def test_a_request_for_the_whole_pod_covers_its_claim_though_containers_are_weighed_by_its_limit():
    node = run(with_claim(node_with(), two_cpus()), "sidecar", 4000, pod="db", total=2000)
    assert account(run(node, "app", 4000, pod="db", total=2000, holds="db"), cgroups(db=2000)).withheld == 0


def test_a_resize_counts_though_the_sandbox_keeps_the_first_request():
    node = run(with_claim(node_with(), two_cpus()), "db", 777, total=2000, holds="db")
    found = account(run(node, "web", 1234, total=100), cgroups(db=777, web=1234))
    assert (found.requested, found.withheld) == (1234, 1223)


def test_the_pods_of_a_shared_claim_cover_it_together():
    node = run(with_claim(node_with(), two_cpus(shared=True)), "db", 500, holds="db")
    assert account(run(node, "second", 1000, holds="db")).withheld == 500


def test_a_claim_is_refused_only_if_it_takes_what_other_pods_request():
    assert booking.allocate(run(node_with(), "web", 6000), two_cpus(), "secret", cgroups(db=0))
    with pytest.raises(ClaimError, match=r"2 CPU\(s\) would leave 6 to pods that request 6001m; add"):
        booking.allocate(run(node_with(), "web", 6001), two_cpus(), "secret", cgroups(db=0))


def test_a_pod_that_the_scheduler_made_room_for_is_never_refused():
    lingering = run(node_with(), "deleted", 8000)
    assert booking.allocate(lingering, two_cpus(), "secret", cgroups(db=2000))
    assert booking.allocate(lingering, two_cpus(), "secret", is_mapped=True)
    assert booking.allocate(run(node_with(), "db", 8000), two_cpus(), "secret")


def test_a_claim_that_takes_nothing_from_the_pool_is_not_refused():
    node = run(node_with(machine=replace(EIGHT_CPUS, isolated=cpus("4-7"))), "web", 5000)
    assert booking.allocate(node, two_cpus(), "secret").cpus <= cpus("4-7")
