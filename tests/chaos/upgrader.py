"""Rolling upgrades: `helm upgrade` with a new annotation, which replaces every pod of the chart."""

import contextlib
import operator

from lab import chart
from lab.waiting import WaitTimeoutError, wait_for
from tests.chaos.logs import keep_logs
from tests.chaos.record import Upgrade, uptime

_ANNOTATION = "example.com/release"
_NODE_PODS = f"{chart.PODS}?labelSelector=app.kubernetes.io/component+in+(agent,standby)"
_POLL_SECONDS = 1.0
# The kills wait until the connected agents' pods stand in this relation to the old pods. The kill that was
# put off then strikes at once: after the handover, or in its midst. Few upgrades get so far without shelter.
_HANDED_OVER, _CONNECTED = set.isdisjoint, operator.sub
_SHELTERS = (_HANDED_OVER, _CONNECTED, _HANDED_OVER, None)


class Upgrader:
    def __init__(self, cluster, audit, killer, values, slowness=1):
        self._cluster, self._node, self._values = cluster, cluster.node, values
        self._audit, self._killer = audit, killer
        self._timeout = 180 + 60 * slowness
        self.upgrades = []

    def spread(self, count, progress, over):
        """Each begins early in its part of the run, whose `progress` goes from 0 to 1."""
        for number in range(count):
            while progress() < (number + 0.1) / count and not over.wait(_POLL_SECONDS):
                pass
            if over.is_set() or self.upgrade(_SHELTERS[number % len(_SHELTERS)]).trouble:
                return

    def upgrade(self, shelter):
        def is_unsheltered():
            return (agents := {*self._audit.latest().agents.values()}) and shelter(agents, {*old})

        keep_logs(self._node)
        self.upgrades.append(upgrade := Upgrade(uptime(self._node)))
        release = str(len(self.upgrades))
        try:
            with self._killer.truce() if shelter else contextlib.nullcontext():
                old = self._until("the pods to be ready", self._ready) if shelter else ()
                upgrade.began = uptime(self._node)
                self._until("helm", lambda: self._run_helm(release))
                if shelter:
                    self._until("a new agent", is_unsheltered, 0.1)
            upgrade.pods = self._until("the rollout", lambda: self._ready(release))
        except WaitTimeoutError as error:
            upgrade.trouble = str(error)
        upgrade.ended = uptime(self._node)
        return upgrade

    def _until(self, what, condition, interval=_POLL_SECONDS):
        return wait_for(what, condition, self._timeout, interval)

    def _run_helm(self, release):
        # If helm loses the API server, its release stays pending, and it refuses every later upgrade.
        with self._killer.api_server:
            chart.install(
                self._cluster, self._values | {"podAnnotations": {_ANNOTATION: release}}, wait=False
            )
        return True

    def _ready(self, release=None):
        """The names of the agent's and the standby's pod, once they are ready and there is no other."""
        pods, sample = self._cluster.api.get(_NODE_PODS)["items"], self._audit.latest()
        ready = [
            pod["metadata"]["name"]
            for pod in pods
            if release in (None, pod["metadata"]["annotations"].get(_ANNOTATION)) and _is_ready(pod, sample)
        ]
        return len(ready) == len(pods) == 2 and ready


def _is_ready(pod, sample):
    """The status alone may be that of a container that has just been killed."""
    [own] = pod["status"]["containerStatuses"]
    return (
        any((one["type"], one["status"]) == ("Ready", "True") for one in pod["status"]["conditions"])
        and own["containerID"].partition("://")[2][:12] in sample.containers
        and pod["metadata"]["name"] in (*sample.agents.values(), *sample.standbys.values())
    )
