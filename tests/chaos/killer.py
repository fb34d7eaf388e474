"""SIGKILL for the lab's own programs, each by its process id."""

import time
from concurrent.futures import ThreadPoolExecutor

from lab.errors import LabError
from tests.chaos.record import Kill, uptime

# How often each is chosen. Every pod stalls for long after the API server's death.
VICTIMS = {"agent": 8, "containerd": 4, "kubelet": 3, "controller": 3, "kube-apiserver": 2}
_IN_PODS = ("agent", "controller")
_START_ATTEMPTS = 30


class Killer:
    def __init__(self, cluster, audit):
        self._cluster, self._node, self._audit = cluster, cluster.node, audit
        self._agent_log = {}
        self.kills = []

    def kill(self, victim, downtime=0.0):
        """Returns when a daemon is back. The kubelet restarts what runs in a pod, in its own time."""
        if victim in _IN_PODS:
            # The auditor knows the process even while the API server is down.
            if container := self._audit.container(victim):
                self._note(victim)
                self._node.run(["kill", "-KILL", str(container.pid)], check=False)
                self.agent_log()
            return
        daemons = self._cluster.control_plane.daemons if victim == "kube-apiserver" else self._node.daemons
        self._note(victim)
        daemons[victim].kill()
        time.sleep(downtime)
        _start(daemons, victim)

    def rampage(self, random, over, mean_pause):
        """Kill at random until `over` is set. Outages overlap, but what is down is not killed again."""
        outages = {}
        with ThreadPoolExecutor(len(VICTIMS)) as threads:
            while not over.wait(random.uniform(0, 2 * mean_pause)):
                [victim] = random.choices(list(VICTIMS), list(VICTIMS.values()))
                downtime = random.uniform(0, 3)
                if victim in outages and outages[victim].done():
                    outages.pop(victim).result()
                if victim not in outages:
                    outages[victim] = threads.submit(self.kill, victim, downtime)
                # The scheduler of 1.34 can crash over shareable devices.
                if not self._cluster.control_plane.daemons["kube-scheduler"].running:
                    _start(self._cluster.control_plane.daemons, "kube-scheduler")
        for outage in outages.values():
            outage.result()

    def agent_log(self):
        """Of all agents so far. The kubelet keeps only the last two, so each kill calls this."""
        text = self._node.run(["sh", "-c", "cat /var/log/pods/*/agent/*.log"], check=False)
        self._agent_log.update(dict.fromkeys(text.splitlines()))
        return "\n".join(sorted(self._agent_log))

    def _note(self, victim):
        self.kills.append(Kill(uptime(self._node), victim))


def _start(daemons, name):
    """As an init system would: a kubelet that finds no runtime ends at once."""
    for attempts_left in reversed(range(_START_ATTEMPTS)):
        try:
            return daemons.start(name)
        except LabError:
            if not attempts_left:
                raise
            time.sleep(1)
    return None
