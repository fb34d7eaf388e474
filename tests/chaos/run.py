"""A whole run: a lab, the chart, the auditor, and lives, kills and upgrades side by side."""

import itertools
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from random import Random

from lab import chart
from lab.cluster import start_cluster
from lab.host import chosen_options
from lab.progress import say
from lab.restarter import containerd_restarter
from lab.waiting import wait_for
from testing.workloads import Workloads, container
from tests.chaos.audit import auditing, first_stock, settled_stock, wait_for_releases
from tests.chaos.census import counting
from tests.chaos.killer import Killer
from tests.chaos.lives import (
    CPU,
    CPU_AND_MEMORY,
    HALF,
    LARGE,
    MEMORY,
    MOVING,
    PLAIN,
    SLIPPING,
    URGENT,
    URGENT_PRIORITY,
    Lives,
)
from tests.chaos.logs import kept_logs
from tests.chaos.record import Facts, Patience, save
from tests.chaos.upgrader import Upgrader


@dataclass(frozen=True)
class Pace:
    lanes: tuple[tuple[str, ...], ...]  # Each runs pods of its kinds in turn, one after another.
    most_cpus: int
    slowness: int
    kill_pause: float
    patience: Patience
    hugepages: int = 0  # On each of two NUMA nodes.


# With a lane of their own, slipping pods would always get the CPU first, since they request none.
_PINNING = ((CPU, CPU_AND_MEMORY), (CPU_AND_MEMORY, SLIPPING, CPU))
PACES = {
    "native": Pace(
        (*_PINNING, *[(LARGE,)] * 3, *[(MEMORY,)] * 10, *[(PLAIN,)] * 14),
        1,
        1,
        10,
        Patience(1, 5, 5),
    ),
    "vm": Pace(
        # With more, an upgrade overloads the emulator, and containerd's calls to its shims time out.
        ((CPU, CPU_AND_MEMORY, SLIPPING), (MOVING,), (HALF, PLAIN), (HALF,)),
        2,
        5,
        30,
        Patience(10, 30, 30, 60, 90),
        16,
    ),
}
# Or a killed agent would soon wait five minutes for its restart, and a refused pod one for its next try.
_KUBELET = {"crashLoopBackOff": {"maxContainerRestartPeriod": "1s"}, "syncFrequency": "5s"}


def run(folder, count, upgrades, seed, require_plugin):
    """Leaves the samples, the facts and every log in `folder`."""
    options = chosen_options()
    gates = {**options.feature_gates, "KubeletCrashLoopBackOffMax": True}
    # The gate is named for 1.34 alone. That kubelet lists a claim's devices once more after each restart,
    # and the API server then refuses the pod's status for good.
    gates.pop("ResourceHealthStatus", None)
    with start_cluster(
        replace(options, feature_gates=gates, kubelet_config=_KUBELET, logs=folder)
    ) as cluster:
        node, pace = cluster.node, PACES[cluster.node.kind]
        # An earlier scheduler forgets a pod that a hold has repelled for five minutes, on a single node.
        if cluster.version >= (1, 36):
            pace = replace(pace, lanes=(*pace.lanes, (URGENT,)))
        if pace.hugepages:
            _add_hugepages(cluster, pace.hugepages)
        values = _install(cluster, require_plugin)
        cluster.kubectl("create", "priorityclass", URGENT, f"--value={URGENT_PRIORITY}")
        workloads = Workloads(cluster, node)
        workloads.pod("bystander", container()).running()
        with auditing(node) as audit, counting(cluster, node) as census:
            killer = Killer(cluster, audit)
            upgrader = Upgrader(cluster, audit, killer, values, pace.slowness)
            facts = Facts(pace.patience, kills=killer.kills, upgrades=upgrader.upgrades)
            facts.lives_wanted, facts.upgrades_wanted, facts.plugin_required = count, upgrades, require_plugin
            facts.setting = _setting(cluster, seed, require_plugin)
            facts.stock_before = first_stock(workloads, audit)
            try:
                _live_and_kill(workloads, census, killer, upgrader, facts, pace, seed)
                facts.note(census)
                save(folder, facts)  # In case the wait is cut short by force.
                say("Waiting for the node to be as it was")
                wait_for("the API server", lambda: cluster.api.get(workloads.claims))
                timeout = 60 + 30 * pace.slowness
                wait_for_releases(workloads, audit, facts.stock_before, timeout)
                # The agent's own cpuset may have to wait for a hook.
                if (
                    last := Lives(workloads, census, threading.Event()).live("last", PLAIN, Random(0))
                ).trouble:
                    facts.lives.append(last)
                facts.stock_after = settled_stock(workloads, audit, facts.stock_before, timeout)
            finally:
                facts.note(census)
                save(folder, facts)
                (folder / "pinfold.log").write_text(kept_logs(node))


def _add_hugepages(cluster, count):
    """The kubelet counts them only when it starts."""
    for number in (0, 1):
        cluster.node.set_hugepages(number, count)
    cluster.node.restart("kubelet")
    path = f"/api/v1/nodes/{cluster.node.name}"
    wait_for(
        "the hugepages", lambda: cluster.api.get(path)["status"]["allocatable"]["hugepages-2Mi"] != "0", 180
    )


def _install(cluster, require_plugin):
    """Gives the values."""
    say("Installing Pinfold")
    with containerd_restarter(cluster.node) as command:
        values = (
            {"setupRuntime": {"requirePlugin": True, "restartCommand": command}} if require_plugin else {}
        )
        chart.install(cluster, values)
    return values


def _setting(cluster, seed, require_plugin):
    node = cluster.node
    return (
        f"Seed {seed}, Kubernetes {'.'.join(map(str, cluster.version))}, "
        f"containerd {node.run(['containerd', '--version']).split()[2]}, "
        f"a {node.kind} node with CPUs {node.read('/sys/devices/system/cpu/online').strip()}"
        + ", the plugin required"
        * require_plugin
    )


def _live_and_kill(workloads, census, killer, upgrader, facts, pace, seed):
    over, numbers, ended, count = threading.Event(), itertools.count(), facts.lives, facts.lives_wanted
    lives = Lives(workloads, census, over, pace.slowness, pace.most_cpus)

    def lane(kinds):
        for kind in itertools.cycle(kinds):
            # Lives go on beyond their count until the last upgrade is over, which its own timeout bounds.
            if over.is_set() or ((number := next(numbers)) >= count and rolling.done()):
                over.set()
                return
            name, dice = f"life-{number}", Random(f"{seed}/{number}")
            for life in lives.live_to_move(name, dice) if kind == MOVING else [lives.live(name, kind, dice)]:
                ended.append(life)
                if life.trouble:
                    say(f"{life.pod}: {life.trouble}")
            if len(ended) % max(count // 20, 5) == 0:
                say(f"{len(ended)} lives, {len(killer.kills)} kills, {len(upgrader.upgrades)} upgrades")

    with ThreadPoolExecutor(len(pace.lanes) + 2) as threads:
        rampage = threads.submit(killer.rampage, Random(seed), over, pace.kill_pause, pace.slowness)
        rolling = threads.submit(upgrader.spread, facts.upgrades_wanted, lambda: len(ended) / count, over)
        lanes = [threads.submit(lane, kinds) for kinds in pace.lanes]
        try:
            wait([rampage, rolling, *lanes], return_when=FIRST_EXCEPTION)
        except KeyboardInterrupt:
            say("Cut short. The lives that have begun end first, and are judged")
        finally:
            over.set()
    for task in (rampage, rolling, *lanes):
        task.result()
