"""Two pods, one with a CPU of its own, and the CPUs that the kernel gives each."""

import os

from lab.agent import install_driver
from lab.api import Object
from lab.cluster import Cluster, start_cluster
from lab.errors import LabError, UnfitHostError
from lab.images import BUSYBOX
from lab.isolation.workspace import check_host
from lab.progress import say
from lab.waiting import WaitTimeoutError, wait_for
from pinfold.model.cpuset import CpuSet

_PODS = "/api/v1/namespaces/default/pods"
_CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
_ONE_CPU = {
    "name": "cpu",
    "exactly": {"deviceClassName": "dra.cpu", "capacity": {"requests": {"dra.cpu/cpu": "1"}}},
}


def run_demo() -> None:
    check_host()
    if len(os.sched_getaffinity(0)) < 2:
        raise UnfitHostError("The demo needs two CPUs: one to share and one to give away.")
    with start_cluster() as cluster:
        say("Starting the Pinfold agent")
        install_driver(cluster)
        _show_exclusive_cpu(cluster)
        say("Cleaning up")
    say("Done")


def _show_exclusive_cpu(cluster: Cluster) -> None:
    say('Starting pod "shared", which has no claim')
    _run_pod(cluster, "shared")
    pool = _cpus(cluster, "shared")
    _show("Before the claim", shared=pool)

    say('Starting pod "pinned", which claims one CPU')
    cluster.api.create(
        _CLAIMS, {"metadata": {"name": "one-cpu"}, "spec": {"devices": {"requests": [_ONE_CPU]}}}
    )
    _run_pod(cluster, "pinned", claim="one-cpu")
    pinned, shared = _cpus(cluster, "pinned"), _cpus(cluster, "shared")
    _show("With the claim", pinned=pinned, shared=shared)
    if len(pinned) != 1 or shared != pool - pinned:
        raise LabError('Pod "pinned" does not have one CPU to itself.')

    say('Deleting pod "pinned"')
    cluster.api.delete(f"{_PODS}/pinned")
    wait_for(f"the shared pool to grow back to {pool}", lambda: _cpus(cluster, "shared") == pool)
    _show("After the claim", shared=_cpus(cluster, "shared"))


def _run_pod(cluster: Cluster, name: str, claim: str | None = None) -> None:
    # As process 1, a plain sleep would ignore SIGTERM and hold up the pod's deletion.
    command = ["sh", "-c", "trap exit TERM; sleep 3600 & wait"]
    container: Object = {"name": "main", "image": BUSYBOX, "imagePullPolicy": "Never", "command": command}
    spec: Object = {"hostNetwork": True, "containers": [container]}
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
        raise LabError(f"{error}\n{events}The agent's log ends:\n{cluster.log_tails()['agent']}") from None


def _cpus(cluster: Cluster, pod: str) -> CpuSet:
    line = cluster.kubectl("exec", pod, "--", "grep", "Cpus_allowed_list", "/proc/1/status")
    return CpuSet.parse(line.split()[-1])


def _show(title: str, **pods: CpuSet) -> None:
    rows = "".join(f"    {name:8}Cpus_allowed_list: {cpus}\n" for name, cpus in pods.items())
    print(f"\n  {title}, as read inside the containers:\n{rows}", flush=True)
