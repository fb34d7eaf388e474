"""What happens to the tenants. Each trial yields guarantees, with what the kernel or the API showed."""

import contextlib
import re
import traceback
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from benchmarks.figures import WrongAnswerError
from benchmarks.tenants.guarantees import Outcome
from benchmarks.tenants.migration import PAGES, RESERVED_CPUS
from benchmarks.tenants.tenant import HUGEPAGES, URGENT, Tenants, fate
from lab import chart
from lab.api import ApiError
from lab.progress import say
from lab.vm.system import PYTHON
from lab.waiting import WaitTimeoutError, wait_for
from pinfold.model.cpuset import CpuSet
from pinfold.model.quantity import parse_quantity
from testing.wire import Fields
from testing.workloads import Pod, allowed_cpus

Rows = Iterator[tuple[str, Outcome]]

# Together they are more than a NUMA node has, and well within the machine.
_BATCH_MEBIBYTES, _DATABASE_MEBIBYTES = 1400, 600
_RING_MEBIBYTES = 32
# A message without fields keeps the whole reply as unknown ones.
_LIST_POD_RESOURCES = """
import asyncio
from google.protobuf.empty_pb2 import Empty
from grpclib.client import Channel, UnaryUnaryMethod

async def main():
    async with Channel(path="/var/lib/kubelet/pod-resources/kubelet.sock") as channel:
        reply = await UnaryUnaryMethod(channel, "/v1.PodResourcesLister/List", Empty, Empty)(Empty())
    print(reply.SerializeToString().hex())

asyncio.run(main())
"""


class Observed(NamedTuple):
    outcomes: dict[str, Outcome]
    failures: list[str]


def observe(tenants: Tenants) -> Observed:
    """A trial that breaks is counted, and the others go on: a run takes too long to end at the first."""
    say(f"Starting the tenants {'with claims' if tenants.has_claims else 'under the static policies'}")
    observed = Observed({}, [])
    try:
        tenants.start()
        for trial in _TRIALS:
            _attempt(trial, tenants, observed)
    finally:
        _keep_logs(tenants)
    return observed


def _attempt(trial: Callable[[Tenants], Rows], tenants: Tenants, observed: Observed) -> None:
    try:
        for guarantee, outcome in trial(tenants):
            say(f"{guarantee}: {outcome}")
            observed.outcomes[guarantee] = outcome
    except Exception:
        observed.failures.append(trial.__name__)
        traceback.print_exc()


def _keep_logs(tenants: Tenants) -> None:
    """They outlive the run with PINFOLD_LAB_LOGS."""
    cluster = tenants.cluster
    (cluster.logs / "events.log").write_text(cluster.kubectl("events", "--all-namespaces"))
    for pod in cluster.api.get(chart.PODS)["items"]:
        name = pod["metadata"]["name"]
        with contextlib.suppress(ApiError):  # It has not started.
            (cluster.logs / f"{name}.log").write_text(cluster.api.text(f"{chart.PODS}/{name}/log"))


def _cpus(tenants: Tenants) -> Rows:
    # Each has logged its own CPUs, and then batch's.
    (database, beside_database), (packets, beside_packets) = (allowed_cpus(one.log()) for one in tenants.both)
    yield (
        "A tenant has its own CPUs from its first instruction",
        Outcome(
            len(database) == len(packets) == 2 and not database & packets,
            f"the database on {database}, the packet processor on {packets}",
        ),
    )
    shared = database & beside_database | packets & beside_packets
    yield (
        "Batch has left those CPUs by then",
        Outcome(not shared, f"it is still on {shared}" if shared else f"it is off {database | packets}"),
    )
    with contextlib.suppress(WaitTimeoutError):
        wait_for("batch to move", lambda: not tenants.batch.cpus() & (database | packets), 30, interval=1)
    pool = tenants.batch.cpus()
    yield "Batch stays off them", Outcome(not pool & (database | packets), f"it runs on {pool}")
    yield "Batch stays off the reserved CPU", Outcome(not pool & RESERVED_CPUS, f"it runs on {pool}")


def _cgroups(tenants: Tenants) -> Rows:
    read = tenants.node.read
    own = [PurePosixPath(pod.cgroup("cpu")) for pod in tenants.both]
    quotas = {read(folder / "cpu.max").split()[0] for one in own for folder in (one, one.parent)}
    yield (
        "No quota throttles a tenant",
        Outcome(quotas == {"max"}, f"`cpu.max` of containers and pods is {', '.join(sorted(quotas))}"),
    )
    mems = [CpuSet.parse(read(one / "cpuset.mems.effective").strip()) for one in own]
    yield (
        "A tenant allocates on the NUMA node of its CPUs",
        Outcome(
            mems == [tenants.home(pod) for pod in tenants.both] and all(len(one) == 1 for one in mems),
            f"`cpuset.mems` is {mems[0]} and {mems[1]}",
        ),
    )
    classes = {pod.get()["status"]["qosClass"] for pod in tenants.both}
    *scores, batch = (int(read(f"/proc/{pod.pid()}/oom_score_adj")) for pod in (*tenants.both, tenants.batch))
    yield (
        "Eviction and the OOM killer take batch first",
        Outcome(
            classes == {"Guaranteed"} and max(scores) < batch,
            f"{', '.join(sorted(classes))}, with `oom_score_adj` {max(scores)} against {batch}",
        ),
    )


def _pod_resources(tenants: Tenants) -> Rows:
    reply = Fields(bytes.fromhex(tenants.node.run([PYTHON, "-c", _LIST_POD_RESOURCES])))
    [main] = next(pod for pod in reply.children(1) if pod.text(1) == tenants.database.name).children(3)
    cpus = CpuSet.of(main.raw(3))  # A packed number below 128 is one byte.
    yield (
        "The kubelet's PodResources API lists a tenant's CPUs",
        Outcome(cpus == tenants.database.cpus(), f"`cpu_ids` is {cpus or 'empty'}"),
    )


def _full_pool(tenants: Tenants) -> Rows:
    pool = tenants.batch.cpus()
    requested = sum(
        parse_quantity(one["resources"].get("requests", {}).get("cpu", "0"))
        for pod in tenants.cluster.api.get("/api/v1/pods?fieldSelector=status.phase=Running")["items"]
        if pod["metadata"]["name"] not in (tenant.name for tenant in tenants.both)
        for one in pod["spec"]["containers"]
    )
    left = int(1000 * (len(pool) - requested))
    with _visiting(tenants.pod("greedy", {"requests": {"cpu": f"{left + 1}m"}})) as greedy:
        end = fate(greedy)
    yield (
        "The scheduler sells no more than the shared CPUs",
        Outcome(end.kind == "waits", f"a pod asks for 1m more than the {left}m left, and {end}"),
    )


def _late_memory(tenants: Tenants) -> Rows:
    batch, database = tenants.shell(tenants.batch), tenants.shell(tenants.database)
    home = tenants.home(tenants.database)
    with batch.holding(_BATCH_MEBIBYTES, tenants.cpu_beside(tenants.batch, tenants.database)) as is_full:
        if not is_full and batch.is_alive():
            raise WrongAnswerError("batch could not touch its memory")
        if is_full:
            say(f"Batch has {_spread(_anonymous(tenants, tenants.batch))}")
        with database.holding(_DATABASE_MEBIBYTES, tenants.database.cpus().lowest) as has_touched:
            found = _anonymous(tenants, tenants.database) if has_touched else {}
            seen = _spread(found) if has_touched else _end(tenants.database)
            yield (
                "The database gets its memory after batch has filled its NUMA node",
                Outcome(has_touched, seen),
            )
            yield "That memory is local", Outcome(CpuSet.of(found) == home, seen)
            lives = batch.is_alive()
            seen = _spread(_anonymous(tenants, tenants.batch)) if lives else _end(tenants.batch)
            yield "Batch survives that", Outcome(lives, seen)


def _burstable_hugepages(tenants: Tenants) -> Rows:
    yield from _late_hugepages(tenants, "burstable", "a Burstable pod", 2 * PAGES, {})


def _wide_hugepages(tenants: Tenants) -> Rows:
    mebibytes = 4 * PAGES - _RING_MEBIBYTES
    yield from _late_hugepages(
        tenants, "wide", "a Guaranteed pod wider than a NUMA node", mebibytes, {"cpu": "900m"}
    )


def _late_hugepages(tenants: Tenants, name: str, who: str, mebibytes: int, limits: dict[str, str]) -> Rows:
    """The other pod has no claim, runs on the packet processor's NUMA node, and touches its pages first."""
    wait_for("all hugepages to be free", lambda: not _hugepages_in_use(tenants), interval=1)
    limits = limits | {"memory": "64Mi", HUGEPAGES: f"{mebibytes}Mi"}
    with _visiting(tenants.pod(name, {"limits": limits})) as native, contextlib.ExitStack() as held:
        if (end := fate(native)).kind == "runs":
            shell, cpu = tenants.shell(native), tenants.cpu_beside(native, tenants.packets)
            error = held.enter_context(shell.holding_hugepages(mebibytes, cpu))
            theirs = Outcome(not error, error or _spread(_hugepages_in_use(tenants)))
        else:
            theirs = Outcome(False, str(end))
        before, packets = _hugepages_in_use(tenants), tenants.shell(tenants.packets)
        error = held.enter_context(packets.holding_hugepages(_RING_MEBIBYTES, tenants.packets.cpus().lowest))
        found = _hugepages_in_use(tenants) - before
        has_all, seen = not error and found.total() == _RING_MEBIBYTES, error or _spread(found)
        is_local = has_all and CpuSet.of(found) == tenants.home(tenants.packets)
        yield f"{who[0].upper()}{who[1:]} gets the hugepages that it requests", theirs
        yield f"The packet processor gets its hugepages after {who}", Outcome(has_all, seen)
        yield f"Those hugepages are local after {who}", Outcome(is_local, seen)


def _misfit(tenants: Tenants) -> Rows:
    limits = {"cpu": "1", "memory": "64Mi", HUGEPAGES: f"{4 * PAGES - _RING_MEBIBYTES}Mi"}
    with _visiting(tenants.pinned("misfit", limits)) as misfit:
        end = fate(misfit)
    yield (
        "A tenant that fits the node but no NUMA node is not sent there",
        Outcome(end.kind == "waits", str(end)),
    )


def _unchanged_manifest(tenants: Tenants) -> Rows:
    with _visiting(tenants.pod("plain", {"limits": {"cpu": "1", "memory": "64Mi"}})) as plain:
        tenants.shell(plain)
        cpus = plain.first_cpus()
    yield "A Guaranteed pod is pinned without a claim", Outcome(len(cpus) == 1, f"it runs on {cpus}")


def _preemption(tenants: Tenants) -> Rows:
    """It needs all CPUs of the database's NUMA node."""
    cpus = tenants.numa_nodes[tenants.home(tenants.database).lowest]
    limits = {"cpu": str(len(cpus)), "memory": "64Mi"}
    with _visiting(tenants.pinned("urgent", limits, priorityClassName=URGENT)) as urgent:
        end = fate(urgent)
        database = "stays" if tenants.cluster.api.find(tenants.database.path) else "is gone"
    yield (
        "A pod of higher priority preempts a tenant for its CPUs",
        Outcome(end.kind == "runs", f"{end}, and the database {database}"),
    )


def _restart_while_away(tenants: Tenants) -> Rows:
    """Under the kubelet nothing restarts until that is back. Under Pinfold, batch does."""
    node, pods = tenants.node, (tenants.packets, tenants.batch)
    shells, own = [tenants.shell(pod) for pod in pods], tenants.packets.cpus()
    if tenants.has_claims:
        _keep_logs(tenants)
        agent = chart.agent_pod(tenants.cluster)
        tenants.cluster.api.delete(f"{chart.DAEMON_SETS}/pinfold")
        wait_for("the agent to go", lambda: not tenants.cluster.api.find(f"{chart.PODS}/{agent.name}"), 120)
    else:
        node.stop("kubelet")
    try:
        node.run(["kill", "-KILL", *(str(shell.pid) for shell in shells)])
        wait_for("the containers to end", lambda: not any(shell.is_alive() for shell in shells))
    finally:
        node.start("kubelet")
    tenants.shell(tenants.batch)
    if tenants.has_claims:
        chart.install(tenants.cluster)
    tenants.shell(tenants.packets)
    packets, batch = (pod.first_cpus() for pod in pods)
    yield (
        "A tenant that crashes while the enforcing daemon is away restarts on its CPUs",
        Outcome(packets == own, f"it starts on {packets}"),
    )
    yield (
        "Batch that crashes while the enforcing daemon is away restarts off those CPUs",
        Outcome(not batch & own, f"it starts on {batch}"),
    )


# The last two cost the database its place, and the tenants their processes.
_TRIALS = (
    _cpus,
    _cgroups,
    _pod_resources,
    _full_pool,
    _late_memory,
    _burstable_hugepages,
    _wide_hugepages,
    _misfit,
    _unchanged_manifest,
    _preemption,
    _restart_while_away,
)


@contextlib.contextmanager
def _visiting(pod: Pod) -> Iterator[Pod]:
    try:
        yield pod
    finally:
        pod.delete()


def _anonymous(tenants: Tenants, pod: Pod) -> Counter[int]:
    """MiB by NUMA node."""
    lines = tenants.node.read(f"{pod.cgroup('memory')}/memory.numa_stat").splitlines()
    line = next(line for line in lines if line.startswith("anon "))
    return +Counter({int(number): int(size) >> 20 for number, size in re.findall(r"N(\d+)=(\d+)", line)})


def _hugepages_in_use(tenants: Tenants) -> Counter[int]:
    """MiB by NUMA node."""
    path = "/sys/devices/system/node/node{}/hugepages/hugepages-2048kB/free_hugepages"
    return +Counter({n: 2 * (PAGES - int(tenants.node.read(path.format(n)))) for n in tenants.numa_nodes})


def _spread(mebibytes: Mapping[int, int]) -> str:
    return (
        ", ".join(f"{size} MiB on node {number}" for number, size in sorted(mebibytes.items())) or "nothing"
    )


def _end(pod: Pod) -> str:
    def reason() -> str:
        status = pod.status()
        return (status["state"].get("terminated") or status["lastState"]["terminated"])["reason"]

    return f"it ends as {wait_for(f'the end of {pod.name}', reason, 90, interval=0.5)}"
