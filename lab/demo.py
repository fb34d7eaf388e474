"""Two pods, one with CPUs of its own, and the CPUs that the kernel gives each."""

import os

from lab.agent import install_driver
from lab.api import Object
from lab.cluster import Cluster, start_cluster
from lab.errors import LabError, UnfitHostError
from lab.host import chosen_options
from lab.images import BUSYBOX
from lab.progress import say
from lab.service import tail
from lab.waiting import WaitTimeoutError, wait_for
from pinfold.model.cpuset import CpuSet

_PODS = "/api/v1/namespaces/default/pods"
_CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


def run_demo() -> None:
    options = chosen_options(fall_back=True)
    if not options.machines and len(os.sched_getaffinity(0)) < 2:
        raise UnfitHostError("The demo needs two CPUs: one to share and one to give away.")
    with start_cluster(options) as cluster:
        say("Installing Pinfold")
        agent_log = install_driver(cluster)
        if options.machines:
            print(f"\n{cluster.node.run([*cluster.node.pinfold, 'topology'])}", flush=True)
        try:
            _show_exclusive_cpus(cluster, 4 if options.machines else 1)
        except LabError as error:
            raise LabError(f"{error}\nThe agent's log ends:\n{tail(agent_log())}") from None
        say("Cleaning up")
    say("Done")


def _show_exclusive_cpus(cluster: Cluster, count: int) -> None:
    say('Starting pod "shared", which has no claim')
    _run_pod(cluster, "shared")
    pool = _cpus(cluster, "shared")
    _show("Before the claim", shared=pool)

    amount = "one CPU" if count == 1 else f"{count} CPUs"
    say(f'Starting pod "pinned", which claims {amount}')
    exactly = {"deviceClassName": "dra.cpu", "capacity": {"requests": {"dra.cpu/cpu": str(count)}}}
    devices = {"requests": [{"name": "cpu", "exactly": exactly}]}
    cluster.api.create(_CLAIMS, {"metadata": {"name": "cpus"}, "spec": {"devices": devices}})
    _run_pod(cluster, "pinned", claim="cpus")
    pinned, shared = _cpus(cluster, "pinned"), _cpus(cluster, "shared")
    _show("With the claim", pinned=pinned, shared=shared)
    if len(pinned) != count or shared != pool - pinned:
        raise LabError(f'Pod "pinned" does not have {amount} to itself.')

    say('Deleting pod "pinned"')
    cluster.api.delete(f"{_PODS}/pinned")
    wait_for(f"the shared pool to grow back to {pool}", lambda: _cpus(cluster, "shared") == pool)
    _show("After the claim", shared=_cpus(cluster, "shared"))


def _run_pod(cluster: Cluster, name: str, claim: str | None = None) -> None:
    # As process 1, a plain sleep would ignore SIGTERM and hold up the pod's deletion.
    command = ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]
    container: Object = {"name": "main", "image": BUSYBOX, "imagePullPolicy": "Never", "command": command}
    spec: Object = {"containers": [container]}
    if claim:
        spec["resourceClaims"] = [{"name": "cpus", "resourceClaimName": claim}]
        container["resources"] = {"claims": [{"name": "cpus"}]}
    cluster.api.create(_PODS, {"metadata": {"name": name}, "spec": spec})
    try:
        wait_for(
            f"pod {name} to run", lambda: cluster.api.get(f"{_PODS}/{name}")["status"]["phase"] == "Running"
        )
    except WaitTimeoutError as error:
        events = cluster.kubectl("events", f"--for=pod/{name}")
        raise LabError(f"{error}\n{events}") from None


def _cpus(cluster: Cluster, pod: str) -> CpuSet:
    line = cluster.kubectl("exec", pod, "--", "grep", "Cpus_allowed_list", "/proc/1/status")
    return CpuSet.parse(line.split()[-1])


def _show(title: str, **pods: CpuSet) -> None:
    rows = "".join(f"    {name:8}Cpus_allowed_list: {cpus}\n" for name, cpus in pods.items())
    print(f"\n  {title}, as read inside the containers:\n{rows}", flush=True)
