"""From samples to what became of the plugins' connections to the runtime."""

import itertools
from dataclasses import dataclass

from tests.chaos.record import FROZEN


@dataclass
class Restart:
    down: float  # The last sample of the runtime before.
    up: float  # The first of this one.
    attended: float  # The first in which it has a plugin, or is gone again.


def restarts(samples):
    found, waiting = [], None
    for before, after in itertools.pairwise(samples):
        if waiting:
            waiting.attended = after.time
        if after.runtime != before.runtime:
            waiting = None
            if after.runtime:
                down = max((one.time for one in samples if one.runtime and one.time < after.time), default=0)
                found.append(waiting := Restart(down, after.time, after.time))
        if after.has_plugin:
            waiting = None
    return found


def handovers(samples, upgrades):
    """The upgrades in which the new agent was connected before the old one, which lived on, was not."""
    heirs = set()
    for before, after in itertools.pairwise(samples):
        if left := {*before.agents.values()} - {*after.agents.values()}:
            is_alive = any(one.pod in left for one in after.containers.values())
            if is_alive and before.runtime == after.runtime:
                heirs |= {*after.agents.values()}
    return [upgrade for upgrade in upgrades if heirs & {*upgrade.pods}]


def unattended(samples, kills, patience):
    """Times in which anything could have started anywhere, whether or not something did."""
    late = (one for one in restarts(samples) if one.attended - one.up > patience.repair)
    return [
        f"the runtime of {one.up:.2f} had no plugin for {one.attended - one.up:.2f} s" for one in late
    ] + [
        f"the last plugin left at {after.time:.2f}"
        for before, after in itertools.pairwise(samples)
        if before.has_plugin and not after.has_plugin and before.runtime == after.runtime
        # A dying runtime closes its sockets one by one.
        if not _follows(after.time, kills, ["containerd"], patience.handshake)
    ]


def unprovoked(samples, facts):
    """A plugin that crashes, or is dropped for a late reply, must not pass for one that was killed."""
    roles = {"agents": ["containerd", "agent", FROZEN], "standbys": ["containerd"]}
    problems = []
    for role, victims in roles.items():
        links = [(sample.time, getattr(sample, role)) for sample in samples]
        last_link = {pod: link for _, pods in links for link, pod in pods.items()}
        for (_, before), (time, after) in itertools.pairwise(links):
            for link in before.keys() - after.keys():
                pod = before[link]
                # One that hands the node over connects again if its successor fails.
                is_replaced = any(
                    link == last_link[pod] or {*after.values()} & {*one.pods}
                    for one in facts.upgrades
                    if one.began <= time <= one.ended and pod not in one.pods
                )
                if not (is_replaced or _follows(time, facts.kills, victims, facts.patience.blindness)):
                    problems.append(f"the connection of {pod} ended at {time:.2f}")
    return problems


def _follows(time, kills, victims, within):
    # The clock that notes a kill counts hundredths.
    return any(one.victim in victims and -0.02 <= time - one.time <= one.length + within for one in kills)
