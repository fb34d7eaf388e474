"""One pod's life, from its claim's creation to its deletion, whatever is down meanwhile."""

import time
from collections import Counter
from functools import partial

from lab.api import ApiError
from lab.waiting import WaitTimeoutError, wait_for
from pinfold.admission.rules.catalog import on_numa
from pinfold.model.handback import handback_of
from testing.patches import selector
from testing.workloads import Pod, container, request
from tests.chaos import record
from tests.chaos.census import claimed
from tests.chaos.record import HUGEPAGES, RESOURCES, Life, uptime
from tests.chaos.sales import unheld
from tests.e2e.memory import MIB, hugepages, memory

CPU, CPU_AND_MEMORY, MEMORY, PLAIN = "CPU", "CPU+memory", "memory", "plain"
LARGE = "large"  # It has no claim, and a few of its kind fill the node.
SLIPPING = "slipping"  # It comes before its claim, so admission raises nothing.
HALF = "over half"  # The same, and two of them never fit.
URGENT = "urgent"  # It claims CPUs, and outranks all others. Its PriorityClass has the same name.
URGENT_PRIORITY = 1000
# On a virtual node's second NUMA node, the first two break both cores, so one must move for the third.
MOVING, FIXED, WHOLE = "moving", "fixed", "whole"
_CPU_CONFIG = {MOVING: {"relocatable": True}, FIXED: {"cpuset": "6"}, WHOLE: {"wholeCores": True}}
_RESTARTING, _FORCED, _REQUESTING, _LENDING = 0.2, 0.15, 0.5, 0.3
_GREEDY = 0.3  # If every large pod took much CPU, a claim for one would seldom find room.
_POLL_SECONDS = 0.2
_PAGE = 2 * MIB
_HOLD_SECONDS = 20  # A window shows only beside a claim that has CPUs, so those stay through whole outages.
_OVERDUE_SECONDS = 15
# One command, which reads its CPUs and then its memory limit on either version of cgroups.
WITNESS = (
    "cat /proc/self/status /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes "
    "> /tmp/first 2> /dev/null"
)


class Lives:
    """`slowness` stretches every time, for an emulated node."""

    def __init__(self, workloads, census, over, slowness=1, most_cpus=1, hold=_HOLD_SECONDS):
        self._workloads, self._api, self._census = workloads, workloads.cluster.api, census
        self._over, self._slowness, self._most_cpus, self._hold = over, slowness, most_cpus, hold
        self._began = {}  # By pod, while it lives.

    def live_to_move(self, name, random, kinds=(MOVING, FIXED, WHOLE)):
        """Each of the kinds lives while those before it run."""
        if not kinds:
            return []
        later = []
        first = self.live(
            f"{name}-{kinds[0]}",
            kinds[0],
            random,
            lambda: later.extend(self.live_to_move(name, random, kinds[1:])),
        )
        return [first, *later]

    def live(self, name, kind, random, meanwhile=lambda: None):
        life = Life(name, kind, restarts=random.random() < _RESTARTING, forced=random.random() < _FORCED)
        life.relocatable = kind == MOVING
        pod, claim = Pod(self._workloads, name), f"{self._workloads.claims}/{name}"
        requests, stated = self._wants(kind, random)
        life.lends = kind in (CPU, CPU_AND_MEMORY) and random.random() < _LENDING
        config = {"lendIdle": True} if life.lends else _CPU_CONFIG.get(kind)
        parameters = config and {"apiVersion": "v1alpha1", "cpuConfig": config}
        steps = [lambda: self._workloads.claim(name, *requests, parameters=parameters)] if requests else []
        life.priority, rank = (URGENT_PRIORITY, {"priorityClassName": URGENT}) if kind == URGENT else (0, {})
        steps.append(lambda: self._workloads.pod(name, self._container(life, bool(requests), stated), **rank))
        if kind == URGENT:  # Or it would always have the CPU, and never need to preempt.
            self._over.wait(random.uniform(1, 3) * self._hold)
        if kind not in (PLAIN, MEMORY, URGENT, FIXED, WHOLE):
            self._give_way()
        self._began[name] = time.monotonic()
        try:
            for step in reversed(steps) if kind == SLIPPING else steps:
                self._create(step)
            self._while_there(life, "it to run", lambda: _has_run(life, self._census.pods[name]))
            if not (life.handed_back or life.trouble or self._is_preempted(life)):
                if requests:
                    found = self._until("its claim", lambda: self._api.get(claim))
                    _note_allocation(life, found, claimed(found) or self._census.claimed.get(name, Counter()))
                self._while_there(life, "the books to have it", lambda: self._is_booked(life))
                meanwhile()
                longer = random.uniform(0, self._hold) * bool(life.cpus)
                self._over.wait(random.uniform(0.2, 2) * self._slowness + longer)
            if requests and self._is_preempted(life):  # Its claim has lost its allocation by now.
                held = self._census.claimed.get(name, Counter())
                _note_allocation(life, self._until("its claim", lambda: self._api.get(claim)), held)
        except WaitTimeoutError as error:
            life.trouble = f"{error}. {self._last_event(name)}"
        if life.forced:
            life.forced_at = uptime(self._workloads.node)
        try:
            self._delete(pod.path + "?gracePeriodSeconds=0" * life.forced)
            if requests:
                self._delete(claim)
            self._until("it to go", lambda: name not in self._census.pods)
        except WaitTimeoutError as error:
            life.trouble += f"{error}. {self._last_event(name)}"
        del self._began[name]
        return life

    def _give_way(self):
        """The scheduler keeps no room for a pod that waits, so a stream of others would starve it."""

        def is_overdue(name, began):
            pod = self._census.pods.get(name)
            is_late = time.monotonic() - began > _OVERDUE_SECONDS * self._slowness
            return is_late and pod is not None and "nodeName" not in pod["spec"]

        while any(is_overdue(*one) for one in self._began.copy().items()) and not self._over.wait(1):
            pass

    def _wants(self, kind, random):
        """The requests of its claim, and those of its container. Admission raises what is left out."""

        def share(resource, least, most, step=1):
            whole = self._census.allocatable.get(resource, 0)
            return int(whole * random.uniform(least, most)) // step * step

        if kind in _CPU_CONFIG:
            return [request(2 if kind == WHOLE else 1, selectors=[selector(on_numa(1))])], {}
        cpus = random.randint(1, self._most_cpus) * (kind in (CPU, CPU_AND_MEMORY, SLIPPING, URGENT))
        millicores, size, pages = 1000 * cpus, 0, 0
        if kind == PLAIN:
            millicores, size = random.choice([0, 10]), random.choice([0, 16 * MIB])
        elif kind in (LARGE, HALF):
            millicores = share(record.CPU, *((0.1, 0.35) if random.random() < _GREEDY else (0.02, 0.1)))
            size = share(record.MEMORY, *((0.51, 0.55) if kind == HALF else (0.15, 0.35)), MIB)
            pages = share(HUGEPAGES, 0, 0.5, _PAGE)
        elif kind not in (CPU, URGENT):
            size = share(record.MEMORY, *((0.1, 0.25) if kind == SLIPPING else (0.01, 0.04)), MIB)
            pages = share(HUGEPAGES, 0, 0.25, _PAGE)
        amounts = zip(
            RESOURCES, (f"{millicores}m", str(size), str(pages)), (millicores, size, pages), strict=True
        )
        stated = {name: text for name, text, amount in amounts if amount}
        if kind in (PLAIN, LARGE, HALF):
            return [], stated
        first_node = partial(request, selectors=[selector(on_numa(0))])
        asks = ((first_node, cpus, cpus), (memory, str(size), size), (hugepages, str(pages), pages))
        is_requesting = kind != SLIPPING and random.random() < _REQUESTING
        return [ask(text) for ask, text, amount in asks if amount], stated if is_requesting else {}

    def _is_booked(self, life):
        """One that slips on purpose stays until it is held, or no run would see a placeholder that fails."""
        listing = self._census.listings[-1]
        is_held = life.kind != SLIPPING or not any(unheld(listing, name) for name in RESOURCES)
        return life.pod in listing.pods and is_held

    def _container(self, life, has_claim, requests):
        # One that is deleted by force ignores SIGTERM, and so still runs when its CPUs are allocated anew.
        trap = "" if life.forced else "trap 'exit 0' TERM; "
        seconds = 2 * self._slowness if life.restarts else 3000
        command = ["sh", "-c", f"{WITNESS}; {trap}sleep {seconds} & wait"]
        made = container(claims=[life.pod] * has_claim, command=command)
        limits = {name: text for name, text in requests.items() if name == HUGEPAGES}
        made["resources"] |= {"requests": requests, "limits": limits}
        return made

    def _until(self, what, condition):
        return wait_for(what, condition, 180 + 60 * self._slowness, _POLL_SECONDS)

    def _while_there(self, life, what, condition):
        self._until(what, lambda: self._is_preempted(life) or self._has_vanished(life) or condition())

    def _is_preempted(self, life):
        return life.pod in self._census.preempted or life.pod in self._census.victims

    def _has_vanished(self, life):
        """A victim can end between two looks."""
        if life.pod not in self._census.pods and life.pod in self._census.claimed:
            self._census.ask_who_preempted(life.pod)
        return life.pod in self._census.victims

    def _create(self, create):
        def exists():
            try:
                create()
            except ApiError as error:
                if error.status != 409:  # An API server can die between storing and answering.
                    raise
            return True

        self._until("its creation", exists)

    def _delete(self, path):
        self._until("its deletion", lambda: self._api.delete(path) or True)

    def _last_event(self, name):
        path = f"{self._workloads.core}/events?fieldSelector=involvedObject.name={name}"
        events = self._until("its events", lambda: self._api.get(path))["items"]
        return events[-1]["message"] if events else "It has no event."


def _has_run(life, pod):
    """Or never will."""
    status = pod["status"]
    if status["phase"] == "Failed":
        life.handed_back = handback_of(pod) is not None
        life.trouble = "" if life.handed_back else f"it failed: {status.get('message')}"
        return True
    (own,) = status["containerStatuses"]
    # One that restarts can run and end between two of the kubelet's reports.
    has_run = "running" in own["state"] or any(
        own[key].get("terminated", {}).get("reason") == "Completed" for key in ("state", "lastState")
    )
    return has_run and own["restartCount"] >= life.restarts


def _note_allocation(life, claim, amounts):
    life.claim_uid = claim["metadata"]["uid"]
    life.cpus, life.memory = amounts[record.CPU] // 1000, amounts[record.MEMORY]
