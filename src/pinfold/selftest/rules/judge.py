"""Whether a reading shows that CPUs and memory are as claimed."""

from collections.abc import Mapping
from dataclasses import replace

from pinfold.diagnose.rules.amounts import exact, rough
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER
from pinfold.selftest.rules.reading import CpuReading, Intruders, MemoryReading, Reading, claimed_node
from pinfold.selftest.rules.results import FAILED, NOT_MEASURED, PASSED, Verdict
from pinfold.selftest.rules.trials import Trial

NO_GRANT = Verdict(FAILED, "the container was told of no grant; check that the runtime has CDI on")
PodNames = Mapping[str, str]  # By UID.


def judge_cpus(trial: Trial, reading: Reading, pods: PodNames) -> Verdict:
    if (seen := reading.cpus) is None:
        return NO_GRANT
    own = CpuSet.parse(reading.granted[CPU_DRIVER]["cpuset"])
    if len(own) != trial.cpus:
        return Verdict(FAILED, f"the claim asked for {trial.cpus} CPUs, and was granted {own or 'none'}")
    if beyond := CpuSet.parse(seen.widest) - own:
        return Verdict(FAILED, f"the container was granted CPUs {own}, but could also run on {beyond}")
    if lost := own - CpuSet.parse(seen.narrowest):
        return Verdict(FAILED, f"the container was granted CPUs {own}, but could not run on {lost}")
    if seen.containers.count:
        return Verdict(FAILED, f"other containers can run on CPUs {own}: {_named(seen.containers, pods)}")
    if not seen.pods_seen:
        return Verdict(NOT_MEASURED, f"it kept to CPUs {own}, but saw no other pod, not even the agent's")
    return Verdict(
        PASSED,
        f"the container could not leave CPUs {own}, and no thread of {seen.pods_seen} other pods could enter",
        {"cpus": len(own), "podsSeen": seen.pods_seen},
    )


def judge_quiet(trial: Trial, reading: Reading, pods: PodNames) -> Verdict:
    pinned = judge_cpus(trial, reading, pods)
    if (seen := reading.cpus) is None or pinned.result == FAILED:
        return pinned
    facts = reading.granted[CPU_DRIVER]
    own, left = CpuSet.parse(facts["cpuset"]), facts.get("disturbedBy", "")
    if causes := _noise(seen, own, pods, has_managed="managed-interrupts" in left):
        return Verdict(FAILED, f"the host has not left CPUs {own}: {'; '.join(causes)}")
    sights = {
        "threads": seen.sees_kernel or None,
        "workqueues": seen.workqueues,
        "interrupts": seen.interrupts,
    }
    if hidden := [name for name, sight in sights.items() if sight is None]:
        return Verdict(NOT_MEASURED, f"the pod cannot see the kernel's {' or '.join(hidden)}")
    if pinned.result != PASSED:
        return pinned
    pause, interrupts = seen.longest_pause_microseconds, seen.interrupts or 0
    return Verdict(
        PASSED,
        f"nothing that can be moved was left on CPUs {own}; the longest pause was {pause} us"
        + (f", and still there: {left.replace(',', ', ')}" if left else ""),
        {"longestPauseMicroseconds": pause, "deviceInterrupts": interrupts},
    )


def _noise(seen: CpuReading, own: CpuSet, pods: PodNames, *, has_managed: bool) -> list[str]:
    causes = [_named(seen.host, pods)] if seen.host.count else []
    if CpuSet.parse(seen.workqueues or "") & own:
        causes.append("unbound workqueues")
    # An older kernel shows a managed interrupt as movable.
    if seen.movable_interrupts and (seen.marks_managed or not has_managed):
        causes.append(f"interrupts {', '.join(map(str, seen.movable_interrupts))}")
    return causes


def _named(intruders: Intruders, pods: PodNames) -> str:
    names = [
        f"{one.name} (pid {one.pid}{f', pod {pods.get(one.pod_uid, one.pod_uid)}' if one.pod_uid else ''})"
        for one in intruders.named
    ]
    more = intruders.count - len(names)
    return ", ".join(names) + (f" and {more} more" if more else "")


def judge_memory(trial: Trial, reading: Reading) -> Verdict:
    if (seen := reading.memory) is None:
        return NO_GRANT
    trial = replace(trial, numa=claimed_node(trial.numa, seen.allowed))
    if broken := _misplaced(trial, seen) or _unbounded(trial, seen):
        return Verdict(FAILED, broken)
    there = (seen.placed or {}).get(trial.numa, 0)
    if there < trial.task.size:
        return Verdict(NOT_MEASURED, "the kernel does not show on which NUMA node the pages lie")
    origin = "from another NUMA node" if seen.from_afar else "with no CPU of another NUMA node at hand"
    if trial.task.page_size:
        bound = "a second page was refused"
    else:
        bound = f"the limit is the claim's {exact(trial.size)}" if seen.limit else "the limit was not checked"
    return Verdict(
        PASSED,
        f"{exact(trial.task.size)}, touched {origin}, lay on NUMA node {trial.numa}, and {bound}",
        {"numaNode": trial.numa, "touchedBytes": trial.task.size},
    )


def _misplaced(trial: Trial, seen: MemoryReading) -> str:
    if seen.refusal:
        return f"the claimed hugepage could not be mapped: {seen.refusal}"
    if astray := {node: size for node, size in (seen.placed or {}).items() if node != trial.numa and size}:
        where = CpuSet.of(astray)
        return f"{rough(sum(astray.values()))} lay on NUMA node {where}, and the claim is on {trial.numa}"
    if seen.allowed and seen.allowed != str(trial.numa):
        return f"the container may use NUMA nodes {seen.allowed}, and the claim is on {trial.numa}"
    return ""


def _unbounded(trial: Trial, seen: MemoryReading) -> str:
    if trial.task.page_size:
        return "the container got a hugepage more than it claimed" if seen.got_more else ""
    if seen.limit is not None and seen.limit != trial.size:
        limit = exact(seen.limit) if seen.limit else "none"
        return f"the claim is for {exact(trial.size)}, but the container's memory limit is {limit}"
    return ""
