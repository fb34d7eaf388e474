"""What the API server says that the node's pods request and claim, several times a second."""

import contextlib
import http.client
import json
import re
import threading
import time
from collections import Counter
from fractions import Fraction

from lab.errors import LabError
from testing.workloads import DRA
from tests.chaos.record import CPU, HUGEPAGES, MEMORY, Booking, Listing, uptime

PLACEHOLDER = "pinfold.dev/placeholder"
_POLL_SECONDS = 0.3
_PREEMPTIONS = ("PreemptionByScheduler", "TerminationByKubelet")
_EVICTION = "EvictionByEvictionAPI"
_UNITS = {"m": Fraction(1, 1000), "": 1, "k": 10**3, "M": 10**6, "G": 10**9}
_UNITS |= {"Ki": 1 << 10, "Mi": 1 << 20, "Gi": 1 << 30, "Ti": 1 << 40}


def amounts(quantities):
    """In millicores and bytes."""
    found = Counter()
    for name in (CPU, MEMORY, HUGEPAGES):
        number, unit = re.fullmatch(r"(\d+)(\D*)", quantities.get(name, "0")).groups()
        found[name] = int(int(number) * _UNITS[unit] * (1000 if name == CPU else 1))
    return +found


def claimed(claim):
    found = Counter()
    for result in claim["status"].get("allocation", {}).get("devices", {}).get("results", ()):
        consumed = result["consumedCapacity"]
        pages = HUGEPAGES if result["device"].startswith("hugepages") else MEMORY
        found += amounts({CPU: consumed.get("dra.cpu/cpu", "0"), pages: consumed.get("size", "0")})
    return found


class Census:
    def __init__(self, cluster, node):
        self._api, self._node = cluster.api, node.name
        self._boot = time.monotonic() - uptime(node)
        self.claimed = {}  # By pod. Its claim may go before it does.
        status = self._api.get(f"/api/v1/nodes/{node.name}")["status"]
        self.capacity, self.allocatable = (dict(amounts(status[key])) for key in ("capacity", "allocatable"))
        self.listings = []
        self.pods = {}  # As last listed. If each life asked for its own, the API server would do little else.
        self.kept_waiting = {}  # By pod: what the scheduler found too little of.
        self.preempted = {}  # By pod: who did it.
        self.victims = {}  # By pod: the one that it had to make room for, where that is known.
        self.names = {}  # Of every pod so far, by UID.

    def look(self):
        pods, at = self._api.get("/api/v1/pods")["items"], time.monotonic() - self._boot
        self.pods = {pod["metadata"]["name"]: pod for pod in pods}
        for pod in pods:
            for condition in pod["status"].get("conditions", ()):
                if found := re.findall(r"Insufficient ([\w-]+)", condition.get("message", "")):
                    self.kept_waiting[pod["metadata"]["name"]] = found
                is_of_a_life = pod["metadata"]["namespace"] != "kube-system"
                if condition.get("reason") in (*_PREEMPTIONS, *[_EVICTION] * is_of_a_life):
                    self.preempted[pod["metadata"]["name"]] = condition.get("message", "")
        self._note_victims(pods)
        bound = {
            pod["metadata"]["name"]: pod
            for pod in pods
            if pod["spec"].get("nodeName") == self._node
            and pod["status"]["phase"] not in ("Failed", "Succeeded")
        }
        if new := bound.keys() - self.claimed.keys():
            claims = {one["metadata"]["name"]: one for one in self._api.get(f"{DRA}/resourceclaims")["items"]}
            for name in new:
                named = {one["resourceClaimName"] for one in bound[name]["spec"].get("resourceClaims", ())}
                self.claimed[name] = sum((claimed(claims[one]) for one in named & claims.keys()), Counter())
        bookings = {name: self._booking(pod) for name, pod in bound.items()}
        if not self.listings or bookings != self.listings[-1].pods:
            self.listings.append(Listing(round(at, 3), bookings))

    def _note_victims(self, pods):
        """A hold names Pinfold's, even if the controller died before it could post an event."""
        self.names |= {pod["metadata"]["uid"]: pod["metadata"]["name"] for pod in pods}
        notes = (pod["metadata"].get("annotations", {}).get("pinfold.dev/hold") for pod in pods)
        for hold in map(json.loads, filter(None, notes)):
            for name in filter(None, map(self.names.get, hold["victims"])):
                if name in self.preempted or name not in self.pods:
                    self.victims[name] = hold["pod"].partition("/")[2]
        for name in self.preempted.keys() & self.pods.keys() - self.victims.keys():
            self.ask_who_preempted(name)

    def ask_who_preempted(self, name):
        path = f"/api/v1/events?fieldSelector=reason=Preempted,involvedObject.name={name}"
        for event in self._api.get(path)["items"]:
            if found := re.search(r"reempted by pod (?:[\w-]+/)?([\w-]+)", event["message"]):
                self.victims[name] = self.names.get(found[1], found[1])  # The scheduler gives a UID.

    def _booking(self, pod):
        metadata, containers = pod["metadata"], pod["spec"]["containers"]
        requests = sum((amounts(one["resources"].get("requests", {})) for one in containers), Counter())
        is_placeholder = PLACEHOLDER in metadata.get("labels", {})
        return Booking(dict(requests), dict(self.claimed[metadata["name"]]), is_placeholder)


@contextlib.contextmanager
def counting(cluster, node):
    census, over = Census(cluster, node), threading.Event()

    def keep_looking():
        while not over.wait(_POLL_SECONDS):
            with contextlib.suppress(LabError, OSError, http.client.HTTPException):  # The API server is down.
                census.look()

    census.look()
    (thread := threading.Thread(target=keep_looking)).start()
    try:
        yield census
    finally:
        over.set()
        thread.join()
