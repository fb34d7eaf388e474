"""A full cluster, with its kubelets, Kubernetes' own controllers, and one leader after another."""

import asyncio
import itertools
from dataclasses import dataclass
from functools import partial

from prometheus_client import CollectorRegistry, Counter

from pinfold.kube.client import Client
from pinfold.kube.credentials import Credentials
from pinfold.kube.informer import Informer
from pinfold.kube.paths import CLAIMS as CLAIMS_PATH
from pinfold.kube.paths import CLASSES
from pinfold.preemption.duty import Preemption
from pinfold.preemption.metrics import PreemptionMetrics
from testing.contention import CPU, OWN_NAMESPACE, Scene, ask, share, stamp
from testing.scene_api import TEMPLATE
from tests.simulation.api_server import SERVER, Session
from tests.simulation.environment import VirtualClock
from tests.simulation.preemption.api import BUDGETS, CLAIMS, PODS, Api
from tests.simulation.preemption.objects import CLAIMANT, is_leaving, name_of, node_of
from tests.simulation.preemption.oracle import Oracle
from tests.simulation.preemption.scheduler import Scheduler
from tests.simulation.process import Process

_RECONCILES = Counter("reconciles", "", ["duty", "result"], registry=None)
_METRICS = PreemptionMetrics(CollectorRegistry(), _RECONCILES)  # Nobody reads them.
_READY = [{"type": "Ready", "status": "True"}]


@dataclass(frozen=True)
class Workload:
    """A Deployment. Its budget, if it has one, has the same name."""

    name: str
    priority: int
    size: int
    grace: int
    may_preempt: bool


class World:
    def __init__(self, story, *, has_policy):
        self.story, self.clock = story, VirtualClock(story)
        self.has_policy = has_policy  # Whether admission labels new pods.
        self.api = Api(self)
        self.oracle, self.scheduler = Oracle(self), Scheduler(self)
        self.nodes = {}  # The CPUs of each device.
        self.workloads = {}
        self.leader = None
        self._scene, self._serials = Scene(), itertools.count()
        self._unwanted = set()  # Pods that get no replacement.
        self._scene.add("priorityclasses", "high", is_namespaced=False, value=100)
        self.api.put("podtemplates", TEMPLATE)

    def soon(self, action, *arguments, after=0):
        asyncio.get_running_loop().call_later(after + 5 * self.story.latency(), action, *arguments)

    def _stage(self):
        for kind in sorted(self._scene.items, key=lambda kind: kind == PODS):
            for item in self._scene.items[kind]:
                self.api.put(kind, item)
            self._scene.items[kind] = []

    def add_node(self, name, devices):
        self.nodes[name] = devices
        self._scene.node(name, {CPU: [share(one, CPU, size, int(one[-1])) for one, size in devices.items()]})

    def add_pod(self, workload, node=None, device=None):
        self.workloads[workload.name] = workload
        name, labels = f"{workload.name}-{(serial := next(self._serials))}", {"app": workload.name}
        fields = {"labels": labels | ({CLAIMANT: "true"} if self.has_policy else {})}
        fields["terminationGracePeriodSeconds"] = workload.grace
        fields["preemptionPolicy"] = "PreemptLowerPriority" if workload.may_preempt else "Never"
        self.story.note("user", f"{name} of {workload} {node or ''} {device or ''}")
        if node:
            pod = self._scene.running(name, node, workload.priority, {device: workload.size}, **fields)
            pod["status"]["startTime"] = stamp(self.clock.time() - 1000 + serial)
        else:
            pod = self._scene.waiting(name, workload.priority, ask(CPU, workload.size), **fields)
            pod["status"] = {"phase": "Pending"}
        pod["metadata"]["creationTimestamp"] = stamp(self.clock.time())
        pod["metadata"]["ownerReferences"] = [{"kind": "ReplicaSet", "controller": True}]
        self._stage()
        return name

    def set_budget(self, app, spare):
        """So many of its pods that run now may go."""
        old = self.api.objects[BUDGETS].get(app)
        spec = {"selector": {"matchLabels": {"app": app}}, "minAvailable": max(self._healthy(app) - spare, 0)}
        self.story.note("user", f"budget of {app}: minAvailable {spec['minAvailable']}")
        metadata = {"name": app, "uid": app, "namespace": "default", "generation": self.api.version}
        status = old["status"] if old else {"observedGeneration": 0, "disruptionsAllowed": 0}
        self.api.put(BUDGETS, {"metadata": metadata, "spec": spec, "status": status})
        self.soon(self._count, app)

    def _healthy(self, app):
        pods = (one for one in self.api.objects[PODS].values() if one["metadata"]["labels"].get("app") == app)
        return sum(one["status"]["phase"] == "Running" and not is_leaving(one) for one in pods)

    def _count(self, app):
        if budget := self.api.objects[BUDGETS].get(app):
            healthy, desired = self._healthy(app), budget["spec"]["minAvailable"]
            status = {"currentHealthy": healthy, "desiredHealthy": desired}
            status["disruptionsAllowed"] = max(healthy - desired, 0)
            status["observedGeneration"] = budget["metadata"]["generation"]
            self.api.change(BUDGETS, app, status=status)

    def scale_down(self, name):
        self._unwanted.add(name)
        self.delete(name)

    def delete(self, name):
        pod = self.api.objects[PODS][name]
        if not node_of(pod):
            self.api.remove(PODS, name)
            self.soon(self._release, name)
            return
        grace = pod["spec"]["terminationGracePeriodSeconds"]
        self.api.change(PODS, name, metadata={"deletionTimestamp": stamp(self.clock.time() + grace)})
        self.soon(self._stop, name, after=grace * min(2 * self.story.random.random(), 1))
        if name not in self._unwanted:
            self.soon(self.add_pod, self.workloads[pod["metadata"]["labels"]["app"]])

    def _stop(self, name):
        self.story.note("kubelet", f"{name} has ended")
        self.api.change(PODS, name, status={"phase": "Succeeded"})
        self.soon(self.api.remove, PODS, name)
        self.soon(self._release, name)

    def _release(self, name):
        if self.api.objects[CLAIMS][name].get("status"):
            self.api.change(CLAIMS, name, status={"allocation": None, "reservedFor": None})
            self.scheduler.wake()
        self.soon(self.api.remove, CLAIMS, name)

    def pod_changed(self, old, new):
        self.scheduler.pod_changed(old, new)
        self.oracle.pod_changed(old, new)
        if (app := (old or new)["metadata"]["labels"].get("app")) in self.api.objects[BUDGETS]:
            self.soon(self._count, app)
        if new and node_of(new) and not (old and node_of(old)) and new["status"]["phase"] == "Pending":
            is_late = "affinity" in new["spec"] and self.story.strikes("silent kubelet", 0.1, node_of(new))
            self.soon(self._admit, new, after=is_late * self.story.random.uniform(0, 15))

    def _admit(self, pod):
        started = {"startTime": stamp(self.clock.time())}
        if "affinity" not in pod["spec"]:
            self._report(pod, **started)
            self.soon(partial(self._report, pod, phase="Running", conditions=_READY), after=1)
        elif self.story.strikes("hold refused", 0.25, name_of(pod)):
            self._report(pod, phase="Failed", **started)
        else:
            self._report(pod, **started)
            self.soon(partial(self._report, pod, phase="Failed"), after=pod["spec"]["activeDeadlineSeconds"])

    def _report(self, pod, **status):
        now = self.api.objects[PODS].get(name_of(pod))
        if now and now["metadata"]["uid"] == pod["metadata"]["uid"] and not is_leaving(now):
            self.story.note("kubelet", f"{name_of(pod)}: {status.get('phase', 'admitted')}")
            self.api.change(PODS, name_of(pod), status=status)

    async def keep_leading(self):
        while True:
            self.leader, self.api.heard = Process(self), 0
            self.story.note("leader", "begins")
            await asyncio.wait([task := self.leader.spawn(self._lead())])
            if self.leader.is_alive:
                self.story.show(task.exception())
                self.story.fail(4, f"the duty has ended with {task.exception()!r}")
            await asyncio.sleep(self.story.random.choice((1, 2, 15)))  # By a handover, or the lease's end.

    async def _lead(self):
        transport, chance = partial(Session, self.api), self.story.random.random
        client = Client(Credentials(SERVER), transport=transport, clock=self.clock, random=chance)
        async with client, asyncio.TaskGroup() as tasks:
            claims, classes = Informer(client, CLAIMS_PATH), Informer(client, CLASSES)
            for one in (claims, classes, Preemption(client, OWN_NAMESPACE, claims, classes, _METRICS)):
                tasks.create_task(one.run())
