"""SIGKILL and SIGSTOP for the lab's own programs, each by its process id."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait

from lab.errors import LabError
from tests.chaos.logs import keep_logs
from tests.chaos.record import FROZEN, Kill, uptime

# How often each is chosen. Every pod stalls for long after the API server's death.
VICTIMS = {"agent": 8, FROZEN: 3, "containerd": 4, "kubelet": 3, "controller": 3, "kube-apiserver": 2}
_IN_PODS = ("agent", "controller")
_LONGEST_DOWNTIME = 3
_LONGEST_FREEZE = 8  # Some end before the runtime drops the agent, and some after a successor gives up.
_START_ATTEMPTS = 30
_PATIENT = (
    0.75  # The share of pauses that begin only when an agent is back. A busy node would never have one.
)
_PATIENCE_SECONDS = 60


class Killer:
    def __init__(self, cluster, audit):
        self._cluster, self._node, self._audit = cluster, cluster.node, audit
        self.kills = []
        self.api_server = threading.Lock()  # Whoever holds it has one that is up, and stays up.
        self._striking, self._outages = threading.Lock(), {}

    def kill(self, victim, downtime=0.0, which=0):
        """Returns when a daemon is back. The kubelet restarts what runs in a pod, in its own time."""
        if victim in _IN_PODS:
            if pid := self._pid(victim, which):
                self._note(victim)
                self._signal(pid, "KILL")
            return
        is_api_server = victim == "kube-apiserver"
        daemons = self._cluster.control_plane.daemons if is_api_server else self._node.daemons
        with self.api_server if is_api_server else contextlib.nullcontext():
            self._note(victim)
            daemons[victim].kill()
            time.sleep(downtime)
            _start(daemons, victim)

    def freeze(self, seconds, then, which=0):
        if pid := self._pid("agent", which):
            self._note(FROZEN, seconds)
            self._signal(pid, "STOP")
            time.sleep(seconds)
            if any(one.pid == pid for one in self._audit.containers("agent")):
                self._signal(pid, then)

    def rampage(self, random, over, mean_pause, slowness=1):
        """Kill at random until `over` is set. Outages overlap, but what is down is not killed again."""
        outages = self._outages
        with ThreadPoolExecutor(len(VICTIMS)) as threads:
            while not over.wait(random.uniform(0, 2 * mean_pause)):
                [victim] = random.choices(list(VICTIMS), list(VICTIMS.values()))
                share, which, then = random.random(), random.randrange(2), random.choice(["CONT", "KILL"])
                if victim == FROZEN:
                    blow = self.freeze, share * _LONGEST_FREEZE * slowness, then, which
                else:
                    blow = self.kill, victim, share * _LONGEST_DOWNTIME, which
                with self._striking:
                    if victim in outages and outages[victim].done():
                        outages.pop(victim).result()
                    if victim not in outages:
                        outages[victim] = threads.submit(*blow)
                # The scheduler of 1.34 can crash over shareable devices.
                if not self._cluster.control_plane.daemons["kube-scheduler"].running:
                    _start(self._cluster.control_plane.daemons, "kube-scheduler")
                if random.random() < _PATIENT:
                    self._await_agent(over, _PATIENCE_SECONDS * slowness)
        for outage in outages.values():
            outage.result()

    @contextlib.contextmanager
    def truce(self):
        """The block begins when the daemons are back. A blow that falls due in it lands as it ends."""
        with self._striking:
            wait(self._outages.values())
            yield

    def _await_agent(self, over, seconds):
        deadline = time.monotonic() + seconds
        while not over.wait(0.5) and time.monotonic() < deadline and not self._audit.latest().agents:
            pass

    def _pid(self, name, which):
        """An upgrade has two of each. The auditor knows them even while the API server is down."""
        found = self._audit.containers(name)
        return found[which % len(found)].pid if found else None

    def _signal(self, pid, name):
        self._node.run(["kill", f"-{name}", str(pid)], check=False)
        keep_logs(self._node)

    def _note(self, victim, length=0.0):
        self.kills.append(Kill(uptime(self._node), victim, length))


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
