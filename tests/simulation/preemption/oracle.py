"""Judges preemption by the API's objects and an exhaustive search. It uses none of Pinfold's code."""

import itertools
from collections import Counter, defaultdict

from tests.simulation.preemption.api import BUDGETS, CLAIMS, PODS
from tests.simulation.preemption.objects import (
    CLAIMANT,
    free_cpus,
    holds,
    is_leaving,
    may_preempt,
    name_of,
    node_of,
    note_of,
    priority_of,
    shares,
    size_of,
    waiting,
)

RANK, BUDGET, ROOM, NEED, LEAK, SETTLING = range(6, 12)  # The promises of `story.py`.
_MOST_TRIES = 3


class Oracle:
    def __init__(self, world):
        self.victims = defaultdict(list)  # By preemptor.
        self._world, self._api, self._story = world, world.api, world.story
        self._pods = world.api.objects[PODS]
        self._notes = []  # Of all holds that were ever made.
        self._owed = {}  # By preemptor: the node where its victims have made enough room.
        self._displaced = set()  # Preemptors on whose node a higher one has since been given a hold.
        self._waited_until = {}  # By pod: a version.
        self._tries = defaultdict(set)  # By preemptor: its holds that have cost victims.
        self._refused = set()  # Preemptors with a hold that the kubelet has failed.
        self._tickets = {}  # By pod: the label for which it has had a hold, until it changes.

    def pod_changed(self, old, new):
        name = name_of(old or new)
        if new and (note := note_of(new)):
            if not old:
                self._held(node_of(new), note)
            if new["status"]["phase"] == "Failed":
                self._refused.add(note["uid"])
        elif old and not node_of(old) and (not new or node_of(new)):
            self._waited_until[name] = self._api.version
            self._owed.pop(name, None)
        elif old and new and (label := _label(new)) != _label(old):
            self._tickets.pop(name, None)
            if label.startswith("paused"):
                self._story.fire("pod paused", name)
                if name not in self._refused and len(self._tries[name]) < _MOST_TRIES:
                    self._story.fail(SETTLING, f"{name} is paused, though nothing kept it from its room")

    def _held(self, node, note):
        self._notes.append(note)
        if not (pod := self._pods.get(note["uid"])):
            return
        self._tickets[note["uid"]] = note["ticket"]
        self._displaced.discard(note["uid"])
        if not may_preempt(pod):
            self._story.fail(RANK, f"{node} is held for {name_of(pod)}, whose preemptionPolicy is Never")
        for other in (self._pods.get(note_of(one)["uid"]) for one in holds(self._api, node)):
            if other and priority_of(other) < priority_of(pod):
                self._story.fire("room taken over", name_of(other))
                self._displaced.add(name_of(other))
                self._owed.pop(name_of(other), None)

    def cordoned(self, node):
        self._owed = {name: where for name, where in self._owed.items() if where != node}

    def deleted(self, pod):
        if not note_of(pod):
            self._story.fail(BUDGET, f"{name_of(pod)} is deleted, and not evicted")

    def evicted(self, victim, heard):
        """`heard` is what the leader knew of the pods when it asked."""
        name, node, fail = name_of(victim), node_of(victim), self._story.fail
        self._story.fire("pod evicted", name)
        notes = [one for one in self._notes if name in one["victims"]]
        standing = [note_of(one) for one in holds(self._api, node) if _is_admitted(one)]
        if not notes:
            return fail(ROOM, f"{name} is evicted, and no hold names it")
        for one in notes:
            self._tries[one["uid"]].add(one["made"])
        # Several may name it, and then it is judged by the one that excuses most.
        gone = {uid for uid, version in self._waited_until.items() if version <= heard}
        note = max(notes, key=lambda one: (one["uid"] not in gone, one in standing, one["made"]))
        preemptor = note["uid"]
        if self._world.workloads[preemptor.rpartition("-")[0]].priority <= priority_of(victim):
            fail(RANK, f"{name} is evicted for {preemptor}, which does not outrank it")
        if preemptor in gone:
            fail(NEED, f"{name} is evicted for {preemptor}, which the leader knows to wait no more")
        self.victims[preemptor].append(victim)
        if preemptor in self._waited_until or self._api.objects[CLAIMS][preemptor].get("status"):
            return None
        if note not in standing:
            fail(ROOM, f"{name} is evicted for {preemptor}, and no admitted hold keeps the room")
        is_open = not self._api.objects["nodes"][node]["spec"].get("unschedulable")
        if is_open and preemptor not in self._displaced and self._will_fit(preemptor, node, name):
            self._owed[preemptor] = node
        return None

    def _will_fit(self, name, node, *gone):
        """Once those that are leaving have gone."""
        staying = {one for one, pod in self._pods.items() if not is_leaving(pod)}.difference(gone)
        free = free_cpus(self._world, node, self._api.objects[CLAIMS].keys() - staying)
        return max(free.values()) >= size_of(self._api, name)

    def allocated(self, pod, node):
        name = name_of(pod)
        if self._owed.pop(name, None) == node:
            self._story.fire("room taken by its pod", name)
        for owner in [one for one, at in self._owed.items() if at == node and not self._will_fit(one, node)]:
            del self._owed[owner]
            is_alike = (priority_of(pod), size_of(self._api, name)) == (
                priority_of(self._pods[owner]),
                size_of(self._api, owner),
            )
            # The leader gives a pod the ticket first and its hold next, and the scheduler can come between.
            tickets = {one["ticket"] for one in self._notes if one["uid"] == owner}
            was_let_in = _label(pod) in tickets or any(one["uid"] == name for one in self._notes)
            is_replacement = any(_app(one) == _app(pod) for one in self.victims[owner])
            if not self._world.has_policy and not _label(pod) and not is_replacement:
                self._story.fire("new pod slipped in", name)
            elif not (is_alike and was_let_in):
                self._story.fail(ROOM, f"{name} takes the room that was made for {owner} on {node}")

    def best_cost(self, pod):
        """Of the best victims for it on any node. None if none would do."""
        api, size, costs = self._api, size_of(self._api, name_of(pod)), []
        allowed = {app: one["status"]["disruptionsAllowed"] for app, one in api.objects[BUDGETS].items()}
        for node in self._world.nodes:
            held = shares(api, node)
            for device, free in free_cpus(self._world, node).items():
                pods = (self._pods[name] for name, (at, _) in held.items() if at == device)
                lower = [one for one in pods if may_preempt(pod) and priority_of(one) < priority_of(pod)]
                costs += [
                    cost_of(chosen)
                    for count in range(len(lower) + 1)
                    for chosen in itertools.combinations(lower, count)
                    if free + sum(held[name_of(one)][1] for one in chosen) >= size
                    if all(n <= allowed.get(app, n) for app, n in Counter(map(_app, chosen)).items())
                ]
        return min(costs, default=None)

    def unsettled(self):
        """A promise and what is amiss with it, or None."""
        api = self._api
        for hold in holds(api):
            return LEAK, f"{node_of(hold)} is still held for {note_of(hold)['uid']}"
        bound = (one for one in self._pods.values() if node_of(one))
        if self._pods.keys() != api.objects[CLAIMS].keys() or any(
            is_leaving(one) or one["status"]["phase"] != "Running" for one in bound
        ):
            return SETTLING, "pods still come and go"
        for pod in waiting(api):
            name, label = name_of(pod), _label(pod)
            if "nominatedNodeName" in pod["status"] or self._tickets.get(name) == label:
                return LEAK, f"{name} keeps the label or the nomination of a hold that has ended"
            if not label.startswith("paused") and (cost := self.best_cost(pod)) is not None:
                return SETTLING, f"{name} still waits, and would fit with {cost[1]} victims"
        return None


def cost_of(victims):
    """The scheduler's order of preference, but for the pods' ages."""
    priorities = [priority_of(one) for one in victims]
    return max(priorities, default=-1), len(priorities), sum(priorities)


def _label(pod):
    return pod["metadata"]["labels"].get(CLAIMANT, "")


def _app(pod):
    return pod["metadata"]["labels"]["app"]


def _is_admitted(hold):
    return "startTime" in hold["status"] and hold["status"]["phase"] != "Failed"
