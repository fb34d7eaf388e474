"""One column's turn: set the node up, crowd it, run the pod, and check that each ran where it should."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.figures import WrongAnswerError, percentile, stolen_seconds
from benchmarks.neighbours import image, programs
from benchmarks.neighbours.columns import HOST_CPU, Column
from benchmarks.neighbours.judge import PROGRAMS, Turn
from benchmarks.node_lab import serving
from lab import node_config
from lab.cluster import Cluster
from lab.node import Node
from lab.waiting import wait_for
from testing.patches import selector
from testing.workloads import DRA, Pod, Workloads, allowed_cpus, container, request

HOGS_PER_CPU = 2
_DATA = "/var/lib/neighbours"
_NOBODY = 65534
# The static policy needs some reservation, and this much leaves room for the pods on two CPUs.
_STATIC = {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1m"}}
_SPIN = "timeout 120 sh -c 'while :; do :; done' & "
# A node's agents: about a tenth of a CPU, in bursts of a few short processes.
_HOST_LOAD = "for n in $(seq 2400); do head -c 1000000 /dev/zero | sha256sum > /dev/null; sleep 0.05; done"


def hold_control_plane(cluster: Cluster) -> None:
    """A worker has none, so in every column it keeps to the host's CPU."""
    hold = (
        "import contextlib, glob, os\n"
        "for path in glob.glob('/proc/[0-9]*/task/*'):\n"  # The enclosure sees only its own.
        "    with contextlib.suppress(ProcessLookupError):\n"
        f"        os.sched_setaffinity(int(os.path.basename(path)), {{{HOST_CPU}}})"
    )
    cluster.control_plane.enclosure.run([sys.executable, "-c", hold])


def take_turn(cluster: Cluster, column: Column) -> Turn:
    node = cluster.node
    node.run(["install", "--directory", f"--owner={_NOBODY}", _DATA])
    with contextlib.ExitStack() as stack:
        if column.is_static:
            stack.enter_context(_static_policy(cluster))
        if column.driver:
            cluster.api.delete(f"{DRA}/resourceslices")  # Or the claim could get the last driver's device.
            stack.enter_context(serving(node, column.driver))
        workloads = Workloads(cluster, node)
        stack.callback(workloads.clear)
        # The pod comes first, since the static policy moves running containers only every 10 s.
        pod = _pod(workloads, column).running()
        wait_for("its servers", lambda: "waiting" in pod.log(), timeout=60)
        hogs = load = None
        if column.is_crowded:
            hogs, load = _hogs(workloads, column), node.spawn("host-load", ["sh", "-c", _HOST_LOAD])
            stack.callback(load.kill)
        _check_places(node, column, pod, hogs)
        used = _usage(node, pod, hogs)
        before = used()
        node.write(f"{_DATA}/go", "")
        stolen, began = stolen_seconds(), time.monotonic()
        time.sleep(programs.SETTLING_SECONDS + len(PROGRAMS) * programs.SECONDS + 0.5)
        hog_seconds, idle_seconds = (now - then for now, then in zip(used(), before, strict=True))
        wait_for("the programs to end", lambda: "terminated" in pod.status()["state"], interval=0.5)
        steal = (stolen_seconds() - stolen) / (time.monotonic() - began) / (os.cpu_count() or 1)
        if pod.status()["state"]["terminated"]["exitCode"] or (hogs and hogs.status()["restartCount"]):
            raise WrongAnswerError(f"a program or a hog ended early: {pod.log()[-2000:]}")
        if load and not load.running:
            raise WrongAnswerError(f"the host's load ended early: {load.log()[-2000:]}")
        found = json.loads(pod.log().splitlines()[-1])
    tails = ", ".join(f"{name} {percentile(found[name], 99) * 1000:.2f} ms" for name in PROGRAMS)
    print(f"  {column.name}: {tails}", file=sys.stderr)
    return Turn({name: found[name] for name in PROGRAMS}, found["waits"], steal, hog_seconds, idle_seconds)


def _usage(node: Node, pod: Pod, hogs: Pod | None) -> Callable[[], tuple[float, float]]:
    """Reads the seconds that the hogs have run, and that the pod's first CPU has been idle."""
    pids = node.read(f"{hogs.cgroup('cpu')}/cgroup.procs").split() if hogs else []
    cpu = pod.cpus().lowest

    def read() -> tuple[float, float]:
        rows = node.run(["cat", "/dev/null", *(f"/proc/{pid}/schedstat" for pid in pids)]).splitlines()
        [row] = (row for row in Path("/proc/stat").read_text().splitlines() if row.startswith(f"cpu{cpu} "))
        return sum(int(row.split()[0]) for row in rows) / 1e9, int(row.split()[4]) / os.sysconf("SC_CLK_TCK")

    return read


def _hogs(workloads: Workloads, column: Column) -> Pod:
    """Unless they are BestEffort, they request as much as the pod, so that weights favour neither."""
    script = f"trap 'exit 0' TERM; {_SPIN * HOGS_PER_CPU * (os.cpu_count() or 1)} wait"
    resources = {"claims": [], "requests": {} if column.has_best_effort_hogs else {"cpu": "999m"}}
    return workloads.pod("hogs", container(script=script, resources=resources)).running()


def _pod(workloads: Workloads, column: Column) -> Pod:
    """Guaranteed, as the static policy needs."""
    claims = []
    if column.driver:
        # A lone thread will do, for the sake of machines with two to a core.
        config = {"wholeCores": False} if column.is_quiet else {"lendIdle": True} if column.lends else None
        wish = request(1, deviceClassName=column.device_class)
        if column.picks_cpu:
            wish = request(None, selectors=[selector(f'device.attributes["dra.cpu"].cpuID != {HOST_CPU}')])
        workloads.claim("own", wish, parameters=config and {"apiVersion": "v1alpha1", "cpuConfig": config})
        claims = [{"name": "own"}]
    main = container(
        image=image.NAME,
        command=["/usr/bin/python3", "-c", Path(programs.__file__).read_text()],
        resources={"claims": claims, "limits": {"cpu": "1", "memory": "512Mi"}},
        securityContext={"runAsUser": _NOBODY},
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
    )
    volumes = [{"name": "data", "hostPath": {"path": _DATA}}]
    return workloads.pod("programs", main, volumes=volumes, restartPolicy="Never")


def _check_places(node: Node, column: Column, pod: Pod, hogs: Pod | None) -> None:
    own, daemons = pod.cpus(), allowed_cpus(node.read("/proc/1/status"))[0]
    if len(own) != (1 if column.is_pinned else os.cpu_count()) or list(own) == [HOST_CPU]:
        raise WrongAnswerError(f"{column.name}: the pod runs on CPUs {own}")
    if hogs and column.lends:
        wait_for("the hogs to borrow the pod's CPU", lambda: own <= hogs.cpus(), timeout=5)
    elif hogs and column.is_pinned:
        wait_for("the hogs to leave the pod's CPU", lambda: not own & hogs.cpus(), timeout=1)
    if bool(own & daemons) == column.is_quiet:
        raise WrongAnswerError(f"{column.name}: the node's daemons run on CPUs {daemons}")


@contextlib.contextmanager
def _static_policy(cluster: Cluster) -> Iterator[None]:
    node = cluster.node

    def restart_with(config: str) -> None:
        node.stop("kubelet")
        node.run(["rm", "/var/lib/kubelet/cpu_manager_state"])
        node.write(node_config.KUBELET_CONFIG, config)
        node.start("kubelet")
        cluster.wait_usable()

    usual = node.read(node_config.KUBELET_CONFIG)
    restart_with(json.dumps(json.loads(usual) | _STATIC))
    yield
    restart_with(usual)
