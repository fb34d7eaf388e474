"""How soon a pod of high priority runs, and what choosing victims costs in a large cluster."""

import asyncio
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.figures import Figure, WrongAnswerError, percentile
from lab.agent import install_driver
from lab.cluster import start_cluster
from lab.versions import options_from_environment
from testing.contention import CPU, MEMORY, ZONE, Scene, ask, repelling, share, term
from testing.deployments import DEPLOYMENTS, contest, outrank, running_replica
from testing.scene_api import SceneApi
from testing.stub_api import write_kubeconfig
from testing.workloads import Workloads

ROUNDS, GRACE_SECONDS = 5, 5
NODES, WAITING, PLAIN_ON_EACH, CPUS_ON_NUMA = 1000, 100, 20, 32


def on_a_node() -> list[Figure]:
    """The victims belong to two Deployments, and use all of their grace periods."""
    with start_cluster(options_from_environment()) as cluster:
        install_driver(cluster)
        workloads, seconds = Workloads(cluster, cluster.node), []
        _, requests = contest(workloads, GRACE_SECONDS)
        for number in range(ROUNDS):
            for name in DEPLOYMENTS:
                running_replica(workloads, name)
            began = time.monotonic()
            high = outrank(workloads, f"high-{number}", *requests).running()
            seconds.append(time.monotonic() - began - GRACE_SECONDS)
            high.delete()
        events = cluster.api.get(f"{workloads.core}/events?fieldSelector=reason=Preempted")["items"]
        if len(events) != ROUNDS * len(DEPLOYMENTS):
            raise WrongAnswerError(f"{len(events)} pods were preempted in {ROUNDS} rounds")
    print("beyond the grace period:", *(f"{one:.1f} s" for one in seconds))
    return [Figure("Pod that preempts, creation to running, beyond the grace period", max(seconds), "s", 10)]


def _large_scene() -> Scene:
    """Every CPU is claimed, in shares of 4 to 12."""
    dice, scene = random.Random(0), Scene()
    for number in range(NODES):
        pools = {
            CPU: [share(f"cpu{numa}", CPU, CPUS_ON_NUMA, numa) for numa in (0, 1)],
            MEMORY: [share(f"mem{numa}", MEMORY, 96, numa) for numa in (0, 1)],
        }
        scene.node(node := f"node-{number:04}", pools, {ZONE: f"zone-{number % 3}"}, cpu="70")
        for numa in (0, 1):
            left = CPUS_ON_NUMA
            while left:
                left -= (cpus := min(dice.choice([4, 8, 8, 12]), left))
                holds, app = {f"cpu{numa}": cpus, f"mem{numa}": 2 * cpus}, f"db-{dice.randrange(500)}"
                fields = {"labels": {"app": app}, "requests": {"cpu": str(cpus), "memory": f"{2 * cpus}Gi"}}
                scene.running(f"{node}-{numa}-{left}", node, dice.choice([0, 0, 10, 500]), holds, **fields)
        for index in range(PLAIN_ON_EACH):
            labels = {
                "app": f"web-{dice.randrange(500)}",
                "pod-template-hash": f"{dice.randrange(2000):010x}",
            }
            scene.running(
                f"{node}-web-{index}", node, 0, labels=labels, requests={"cpu": "250m", "memory": "1Gi"}
            )
    for number in range(250):
        scene.budget(f"db-{number}", number % 3, app=f"db-{number}")
    for number in range(WAITING):
        cpus, labels = dice.choice([4, 8, 16, 24]), {"app": f"high-{number % 20}"}
        fields = {"labels": labels, "requests": {"cpu": str(cpus)}, "affinity": repelling(term(**labels))}
        if number % 2:
            spread = {"maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
            fields["topologySpreadConstraints"] = [term(ZONE, **labels) | spread]
        asks = ask(CPU, cpus), ask(MEMORY, 2 * cpus)
        scene.waiting(f"high-{number}", 100, *asks, is_aligned=True, **fields)
    return scene


def at_scale() -> list[Figure]:
    """The real controller, against a stand-in API server in which no victim ever ends."""
    scene = _large_scene()
    print(*(f"{len(scene.items[kind]):,} {kind}" for kind in ("nodes", "pods", "resourceclaims")), sep=", ")
    with tempfile.TemporaryDirectory() as folder:
        seconds, first, peak = asyncio.run(_decide_all(scene, Path(folder, "kubeconfig")))
    size = f"{NODES:,} nodes and {WAITING} waiting"
    return [
        Figure(f"Choice of victims, {size}, median", percentile(seconds, 50), "s"),
        Figure(f"Choice of victims, {size}, slowest", max(seconds), "s", 1),
        Figure(f"Start of the controller to its first choice, {size}", first, "s"),
        Figure(f"Controller's peak memory, {size}", peak, "MiB", 300),
    ]


async def _decide_all(scene: Scene, kubeconfig: Path) -> tuple[list[float], float, float]:
    async with SceneApi(scene) as api, asyncio.timeout(170):
        write_kubeconfig(kubeconfig, {"server": api.url})
        words = ["controller", "--preemption", f"--kubeconfig={kubeconfig}", "--bind-address=127.0.0.1:0"]
        began, seconds, times = time.monotonic(), [], []
        controller = await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            "pinfold",
            *words,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            told = set()
            while len(told) < WAITING:
                if not (line := (await controller.stdout.readline()).decode()):
                    raise WrongAnswerError("the controller has ended")
                # A pod that will fit beside another waits for that one's hold, which never ends here.
                is_next = "it will fit on" in line
                needs_no_victim = re.search(r"\bvictims\W+0\b", line)  # Others' victims leave enough.
                if is_next or needs_no_victim or "Preempting" in line:
                    told.add(re.search(r"\bpod\W+default/(high-\d+)", line)[1])
                if is_next or "chose a node" in line:
                    seconds.append(float(re.search(r"seconds\W+([0-9.]+)", line)[1]))
                    times.append(time.monotonic() - began)
                    _disturb(api, len(seconds))
            status = await asyncio.to_thread(Path(f"/proc/{controller.pid}/status").read_text)
        finally:
            controller.terminate()
            await controller.communicate()
    ranks = Counter(scene.get("pods", name)["spec"]["priority"] for name in api.evictions)
    print(f"{len(seconds)} choices in {times[-1] - times[0]:.0f} s; victims by priority: {dict(ranks)}")
    if max(ranks) >= 100 or len(set(api.evictions)) != len(api.evictions):
        raise WrongAnswerError("a victim outranks its preemptor, or was evicted twice")
    return seconds, times[0], int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024


def _disturb(api: SceneApi, number: int) -> None:
    """In a real cluster some claim changes between any two choices, so the devices are counted anew."""
    path = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/node-0000-0-0"
    api.change(path, {"metadata": {"annotations": {"changed": str(number)}}})
