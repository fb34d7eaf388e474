"""What differs from the release on purpose. Any other difference fails, and so does an entry that is idle."""

import re
from dataclasses import dataclass

from tests.release.fixtures import losses


@dataclass(frozen=True)
class Change:
    what: str
    in_changelog: str  # Words of its entry there.
    losses: dict[str, str]  # By fixture, a pattern for the whole of each loss that it explains.


CHANGES = [
    Change(
        "the agent's host port",
        "10472",
        {"chart/defaults": "/port was 8080, and is 10472"},
    ),
    Change(
        "the controller's port",
        "10473",
        {"chart/defaults": "/controller/port was 8081, and is 10473"},
    ),
    Change(
        "requests that are raised to cover a pod's claims",
        "uncoveredClaims",
        {"chart/defaults": "/admission/uncoveredClaims was 'ignore', and is 'raise'"},
    ),
    Change(
        "the webhooks' port, which is as before wherever the release served any",
        "10474",
        {"chart/defaults": "/admission/port was 9443, and is 0"},
    ),
    Change(
        "hugepages that pods without a claim request, which leave the offer",
        "native `hugepages-*` requests",
        {
            "node": r"/devices/dra.memory/hugepages-2m-numa00[01]/capacity/size/\S+ "
            r"was '1Gi', and is '10[01]6Mi'"
        },
    ),
    Change(
        "takeover, which mounts the PodResources socket and gives no right to list pods",
        "PodResources",
        {"chart/takeover": "/effect was True, and is False"},
    ),
    Change(
        "rollouts, in which the old agent stays until the new one is ready",
        "`maxUnavailable`",
        {"chart/maxUnavailable": "/effect was True, and is False"},
    ),
    Change(
        "the agent's named port, which would keep the next agent's pod from the node",
        "pinfold.dev/port",
        {"chart/containerPort": "/effect was True, and is False"},
    ),
    Change(
        "the entries that keep the scheduler of 1.34 from crashing",
        "pinfold-stopper",
        {"commands/slices-1.34": r"/items/\d+/spec/devices/pinfold-stopper-\S+ is new"},
    ),
    Change(
        "isolated CPUs, which claims get last",
        "isolcpus",
        {"commands/place-beside-isolated": "/cpus was '12', and is '1'|/free was .*, and is '2-3,5-7,9-15'"},
    ),
]


def unexplained(fixture, released, now):
    found, idle = losses(released, now), []
    for change in (one for one in CHANGES if fixture in one.losses):
        rest = [loss for loss in found if not re.fullmatch(change.losses[fixture], loss)]
        if rest == found:
            idle.append(f"the change of {change.what} explains nothing here")
        found = rest
    return found + idle
