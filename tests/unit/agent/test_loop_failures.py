"""An exception in each of the agent's loops in turn, in the simulation's world and on its virtual clock.

The loops are those that the running agent starts, so a new one is covered too. Add its work to `DUTIES`.
"""

import asyncio
import contextvars
import shutil
import sys
from collections import Counter
from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families
from structlog.testing import capture_logs

from pinfold.agent import pod_ends
from pinfold.agent.main import serve
from pinfold.config.memory import Amount, MemoryConfig
from pinfold.config.programs import AgentConfig
from pinfold.config.rdt import Budget, RdtConfig
from pinfold.daemon import supervisor
from pinfold.host import mounts
from pinfold.model.errors import StopError
from pinfold.resources.cpu import takeover
from pinfold.resources.cpu.resource import CpuResource
from pinfold.resources.memory.resource import MemoryResource
from pinfold.resources.rdt.resource import RdtResource
from testing.memory import HUGE
from testing.patches import patch_object
from testing.sysfs import write_files
from tests.simulation.api_server import CLAIMS, NODE, PATCHES, merged
from tests.simulation.environment import simulated_environment
from tests.simulation.hardware import SETUPS, fresh_root, parse_cpus
from tests.simulation.loop import VirtualLoop
from tests.simulation.pods import Pod
from tests.simulation.process import Process
from tests.simulation.scheduler import CACHE, CPU, CPU_CAPACITY, MEMORY, Pick, Stock, attribute, quantity
from tests.simulation.settled import unsettled, withheld_cpus
from tests.simulation.storm import new_claim
from tests.simulation.story import Story
from tests.simulation.world import World

SETUP = next(setup for setup in SETUPS if setup.has_cache)
NODES, TAINT = "/api/v1/nodes", "example.com/starting"
EDAC = "sys/devices/system/edac"
PAUSE = 0.5  # Before a loop is run again. It does not grow here, so that a lost wake-up shows as a delay.
MENDED = 30 + PAUSE
IN_LOOP = contextvars.ContextVar("loop", default=None)


class PlantedError(Exception):
    pass


class Node:
    """A world with an agent whose loops can be made to fail."""

    def __init__(self, workspace, patch):
        self.root = fresh_root(workspace, SETUP)
        shutil.rmtree(self.root / EDAC, ignore_errors=True)
        self.story = Story(0, self.root)
        self.world = World(self.story, SETUP, self.root, minor=36, on_demand=True, has_new_runtime=True)
        self.api, self.runtime = self.world.api, self.world.runtime
        self.edit_node({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}})
        self.is_vital = {}  # By name: every loop of the last agent.
        self.broken = set()  # These fail as soon as they are run.
        self.trapped = set()  # These fail once, when they have just taken note of a wake-up.
        self.running = {}
        self.failures = Counter()
        start, clear = supervisor.Supervisor.start, asyncio.Event.clear

        def start_planted(owner, name, loop, *, is_vital=False):
            self.is_vital[name] = is_vital
            start(owner, name, lambda: self._run(name, loop), is_vital=is_vital)

        def clear_and_fail(event):
            clear(event)
            is_ours = sys._getframe(1).f_globals["__name__"].startswith("pinfold.")  # Not a queue's.
            if is_ours and (name := IN_LOOP.get()) in self.trapped:
                self.trapped.remove(name)
                raise PlantedError

        patch.setattr(supervisor.Supervisor, "start", start_planted)
        patch.setattr(supervisor, "_LONGEST_PAUSE_SECONDS", PAUSE)
        patch.setattr(asyncio.Event, "clear", clear_and_fail)

    async def _run(self, name, loop):
        IN_LOOP.set(name)
        try:
            if name in self.broken:
                raise PlantedError
            self.running[name] = asyncio.create_task(loop())
            try:
                await self.running[name]
            except asyncio.CancelledError:
                if asyncio.current_task().cancelling():
                    raise
                raise PlantedError from None
            finally:
                del self.running[name]
        except Exception:
            self.failures[name] += 1
            raise

    def strike(self, name):
        """Ends a loop by an exception, wherever it is. Some have done their work and ended before."""
        if name in self.running:
            self.running[name].cancel()

    async def start_agent(self, **settings):
        config = AgentConfig(
            NODE,
            SETUP.cpu,
            host_root=self.root,
            memory=MemoryConfig(on_demand=(Amount(None, HUGE, 6 * HUGE),)),
            rdt=RdtConfig(managed=True, budget=Budget(6, 3)),
            startup_taint=TAINT,
        )

        async def live():
            async with simulated_environment(self.world.agent) as env:
                await serve(replace(config, **settings), env)

        if self.world.agent:
            self.world.agent.kill()
            await asyncio.wait([self.serving])
        self.is_vital.clear()
        self.world.agent = Process(self.world)
        self.serving = self.world.agent.spawn(live())
        await asyncio.sleep(1)

    async def get(self, path):
        """The status and the lines of one of the agent's endpoints."""
        response = await self.world.agent.health._answer(path, {})
        return response.status, response.body.decode().splitlines()

    async def failing(self, path):
        status, lines = await self.get(path)
        names = {line.partition(": ")[0] for line in lines if not line.endswith("ok")}
        assert status == (503 if names else 200)
        return names

    async def metric(self, name, label):
        _, lines = await self.get("/metrics")
        families = text_string_to_metric_families("\n".join(line for line in lines if line.startswith(name)))
        return {one.labels[label]: one.value for family in families for one in family.samples}

    async def until(self, condition, seconds=8):
        for _ in range(4 * seconds):
            await asyncio.sleep(0.25)
            if condition():
                return
        pytest.fail(f"it did not happen within {seconds} s")

    async def settle(self, seconds=8):
        for _ in range(seconds):
            await asyncio.sleep(1)
            if not unsettled(self.world):
                return
        pytest.fail(f"after {seconds} s, {unsettled(self.world)[1]}")

    def edit_node(self, change):
        self.api.put(NODES, merged(self.api.items(NODES)[NODE], change))

    def forget_to_unprepare(self):
        self.world.kubelet.unprepare = lambda *_: asyncio.sleep(0, True)

    def devices(self, driver):
        return Stock(self.api, driver).devices

    def has_event(self, reason):
        return any(event["reason"] == reason for event in self.api.items("/api/v1/events").values())

    def ready(self, claim):
        entries = self.api.items(CLAIMS)[claim.name]["status"].get("devices", ())
        found = ((one["driver"], c) for one in entries for c in one["conditions"] if c["type"] == "Ready")
        return {driver: (one["status"], one["reason"]) for driver, one in found}

    async def run_pod(self, *picks):
        pod = Pod(self.world, new_claim(self.world, list(picks)) if picks else None)
        await self.until(lambda: pod.containers)
        return pod

    def cpus_of(self, pod):
        return self.runtime.cpuset(pod.containers["app"])

    def on_every_driver(self):
        cpus, memory, cache = (Stock(self.api, driver) for driver in (CPU, MEMORY, CACHE))
        return (
            cpus.take(cpus.devices[max(cpus.devices)], CPU_CAPACITY, 2),
            memory.take(memory.devices["hugepages-2m-numa000-ondemand"], "size", 2 * HUGE),
            cache.take(cache.devices[max(cache.devices)], "ways", 2),
        )


@pytest.fixture(scope="module")
def play(tmp_path_factory):
    """Runs `plot(node, *arguments)` on a fresh node, under the eyes of the simulation's oracle."""
    workspace = tmp_path_factory.mktemp("loops")

    async def watched(node, plot, arguments):
        loop = asyncio.get_running_loop()
        loop.after_step = node.world.oracle.after_step
        async with node.world.tasks:
            await asyncio.wait([playing := node.world.spawn(outcome_of(plot(node, *arguments)))])
            loop.after_step = lambda: None
            node.story.close()
            node.world.agent.kill()
            while others := asyncio.all_tasks() - {asyncio.current_task()}:
                for task in others:
                    task.cancel()
                await asyncio.sleep(0.1)
        return playing.result()

    async def outcome_of(coroutine):
        return (await asyncio.gather(coroutine, return_exceptions=True))[0]

    def run(plot, *arguments):
        with pytest.MonkeyPatch.context() as patch, capture_logs() as logs:
            node = Node(workspace, patch)
            with asyncio.Runner(loop_factory=lambda: VirtualLoop(node.story)) as runner:
                outcome = runner.get_loop().run_until_complete(watched(node, plot, arguments))
        if isinstance(outcome, BaseException):
            outcome.add_note(f"With {arguments}:\n" + "\n".join(node.story.trace[-25:]))
            raise outcome
        assert node.story.violation is None, arguments
        errors = [repr(entry["exc_info"]) for entry in logs if entry.get("exc_info")]
        assert [error for error in errors if "PlantedError" not in error] == [], arguments
        return outcome

    return run


@pytest.fixture(scope="module")
def loops(play):
    """Whether each loop is vital, by name: of an agent with every feature on, and of one that retires."""

    async def survey(node, retire):
        await node.start_agent(retire=retire)
        return dict(node.is_vital)

    return play(survey, False), play(survey, True)


@pytest.fixture(scope="module")
def optional(loops):
    return [name for name, is_vital in loops[0].items() if not is_vital]


def two_cpus():
    """Not from the slices, which may be the work of the loop that fails."""
    return Pick(CPU, {"name": "cpudevnuma000-l3-001", "allowMultipleAllocations": True}, {CPU_CAPACITY: 2})


async def require_named(node, name):
    assert not node.serving.done()
    assert {one for one in await node.failing("/readyz") if one.startswith("loop ")} == {f"loop {name}"}
    assert await node.metric("pinfold_loop_failures_total", "loop") == {name: node.failures[name]}
    assert await node.failing("/livez") == set()


def test_only_three_loops_are_vital(loops, optional):
    for found in loops:
        assert {name for name, is_vital in found.items() if is_vital} == {"http", "nri", "cpu/kubelet"}
    assert {"memory/hugepages", "rdt/groups", "rdt/slices", "startup-taint"} < set(optional)
    assert "retirement" in loops[1]


def test_the_failure_of_a_vital_loop_ends_the_agent(play, loops):
    async def plot(node, name):
        await node.start_agent()
        node.strike(name)
        await node.until(node.serving.done)
        assert node.serving.exception().subgroup(PlantedError)

    for name in (name for name, is_vital in loops[0].items() if is_vital):
        play(plot, name)


def test_pinning_goes_on_without_each_optional_loop_and_health_names_it(play, optional):
    async def plot(node, name):
        node.broken.add(name)
        await node.start_agent()
        other = await node.run_pod()
        assert node.cpus_of(other) == node.world.cpus.all
        claimant = await node.run_pod(two_cpus())
        assert len(claimant.claim.cpus) == 2
        assert node.cpus_of(claimant) == claimant.claim.cpus
        assert node.cpus_of(other) == node.world.cpus.all - claimant.claim.cpus
        await require_named(node, name)
        # A driver without its sockets is really not registered.
        assert await node.failing("/healthz") == ({"registration"} if name.endswith("/kubelet") else set())

        node.broken.clear()
        await node.settle()
        await node.until(lambda: "taints" not in node.api.items(NODES)[NODE]["spec"])

    for name in optional:
        play(plot, name)


def test_a_retiring_agent_keeps_its_last_claim_without_each_optional_loop(play, loops):
    async def plot(node, name):
        await node.start_agent()
        claimant = await node.run_pod(two_cpus())
        node.broken.add(name)
        await node.start_agent(retire=True)
        other = await node.run_pod()
        assert node.cpus_of(claimant) == claimant.claim.cpus
        assert node.cpus_of(other) == node.world.cpus.all - claimant.claim.cpus
        await require_named(node, name)
        assert await node.failing("/healthz") == set()

        node.runtime._is_new = False  # Now it takes no update outside a hook, so the loop must reconnect.
        node.runtime.disconnect()
        node.broken.clear()
        await asyncio.sleep(1)
        claimant.delete()
        await node.until(lambda: parse_cpus(other.containers["app"].cpus) == node.world.cpus.all)
        await asyncio.sleep(MENDED)
        assert await node.failing("/readyz") == set()

    for name in loops[1].keys() - loops[0].keys():
        play(plot, name)


# Each duty changes the world, and waits for what only working loops bring about.


async def offer_a_new_cpu(node):
    node.world.cpus.unplug(frozenset())
    await node.settle()


async def serve_a_claim(node):
    node.claimant = await node.run_pod(*node.on_every_driver())
    await node.settle()
    assert await node.metric("pinfold_cache_claimed_ways", "l3") == {"1": 2}


async def apply_a_patch(node):
    patch = patch_object("mark", attributes={"example.com/mark": {"int": 1}})
    patch["metadata"] |= {"generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
    node.api.put(PATCHES, patch)
    drivers = CPU, MEMORY, CACHE
    await node.until(
        lambda: all(
            any(attribute(one, "example.com/mark") for one in node.devices(d).values()) for d in drivers
        )
    )


async def follow_a_config_map(node):
    data = {"rc.conf": 'rdt:\n  gold:\n    llc: "L3:0=3;1=3"\n'}
    node.api.put(
        "/api/v1/configmaps",
        {"metadata": {"name": "rc-config.default", "namespace": "rc-config"}, "data": data},
    )
    await node.until(lambda: "gold" in node.world.resctrl.groups)


async def label_the_node(node):
    node.edit_node({"metadata": {"labels": {"RDT": None}}})
    await node.until(lambda: "RDT" in node.api.items(NODES)[NODE]["metadata"]["labels"])


async def follow_a_pods_label(node):
    metadata = {"name": node.other.name, "uid": node.other.uid, "labels": {"rcgroup": "unknown"}}
    node.api.put("/api/v1/pods", {"metadata": metadata, "spec": {"nodeName": NODE}})
    await node.until(lambda: node.has_event("RcGroupNotApplied"))


async def mend_a_file(node):
    (spec,) = node.root.glob("var/run/cdi/dra.k8s.io-memory_*")
    spec.unlink()
    await node.until(spec.exists, 12)


async def follow_a_pool(node):
    (pool := node.world.pools[0]).resize(3)

    def offered():
        return quantity(node.devices(MEMORY)["hugepages-2m-numa000"]["capacity"]["size"]["value"])

    await node.until(lambda: offered() == pool.set_aside * HUGE, 15)


async def withdraw_an_unplugged_cpu(node):
    (metadata,) = node.root.glob("var/lib/kubelet/plugins/dra.cpu/*/*/*/metadata.json")
    before = metadata.read_text()
    node.world.cpus.unplug(frozenset([max(node.claimant.claim.cpus)]))
    await node.until(lambda: node.ready(node.claimant.claim)[CPU] == ("False", "Unhealthy"))
    await node.until(lambda: node.has_event("HardwareFault") and metadata.read_text() != before)
    await node.settle()


async def release_a_forgotten_claim(node):
    node.forget_to_unprepare()
    node.claimant.delete()
    await node.settle(40)
    await node.until(lambda: parse_cpus(node.other.containers["app"].cpus) == node.cpus_of(node.other))


async def withdraw_faulty_memory(node):
    write_files(node.root, {f"{EDAC}/mc/mc0/ue_count": "1"})
    await node.until(lambda: node.devices(MEMORY)["memory-numa000"].get("taints"), 25)


async def follow_the_kubelets_reservation(node):
    everything, last = node.world.cpus.all, frozenset([max(node.world.cpus.all)])
    node.world.kubelet.reserve(last)
    await node.until(lambda: node.cpus_of(node.other) == everything - last)
    node.world.kubelet.reserve(frozenset())
    await node.until(lambda: node.cpus_of(node.other) == everything)
    await node.settle()


async def withhold_a_drained_cpu(node):
    node.world.admin.take_offline(1, "NoExecute")
    await node.until(lambda: withheld_cpus(node.world) == 1)
    node.api.remove(PATCHES, "offline-0")
    await node.settle()


DUTIES = (
    offer_a_new_cpu,
    follow_the_kubelets_reservation,
    withhold_a_drained_cpu,
    serve_a_claim,
    apply_a_patch,
    follow_a_config_map,
    label_the_node,
    follow_a_pods_label,
    mend_a_file,
    withdraw_an_unplugged_cpu,
    release_a_forgotten_claim,
    follow_a_pool,
    withdraw_faulty_memory,
)


def test_each_optional_loop_works_again_after_failing_in_mid_run(play, optional):
    async def plot(node, name):
        node.world.cpus.unplug(frozenset([max(node.world.cpus.all)]))
        node.runtime.is_up = False  # Until it is, no loop has done all its work.
        await node.start_agent()
        node.strike(name)
        node.runtime.is_up = True
        await asyncio.sleep(2)
        await require_named(node, name)
        node.other = await node.run_pod()
        for duty in DUTIES:
            node.strike(name)
            await asyncio.sleep(2 * PAUSE)
            node.trapped.add(name)
            await duty(node)
            node.trapped.clear()
        assert not node.api.items(NODES)[NODE]["spec"].get("taints")
        await asyncio.sleep(MENDED)
        assert await node.failing("/readyz") == set()
        assert await node.metric("pinfold_loop_failures_total", "loop") == {name: node.failures[name]}

    for name in optional:
        play(plot, name)


# The work of these loops ends the agent, takes long, or needs another node than the one above.


async def stop_for_the_static_policy(node, _):
    (node.root / "var/lib/kubelet/cpu_manager_state").write_text('{"policyName": "static"}')
    await node.until(node.serving.done)
    assert "static CPU policy" in str(node.serving.exception().subgroup(StopError).exceptions)


async def stop_for_a_lost_mount(node, _):
    mounts._MOUNT_TABLE.write_text("")
    await node.until(node.serving.done)
    assert "var/run/cdi was removed" in str(node.serving.exception().subgroup(StopError).exceptions)


async def report_an_unused_claim(node, _):
    claim = new_claim(node.world, [two_cpus()])
    pod = Pod(node.world, claim)
    pod._names = ["sidecar"]  # The one container that does not name the claim.
    await node.until(lambda: node.has_event("ClaimUnused"), 70)


async def notice_a_pods_end_without_cgroups(node, patch):
    patch.setattr(pod_ends, "exists", lambda *_: None)
    claimant, users = await node.run_pod(two_cpus()), node.root / "var/run/cdi/.pinfold/users"
    await node.until(users.exists)
    node.forget_to_unprepare()
    claimant.delete()
    await node.until(lambda: not users.exists())


async def name_the_features_that_are_off(node, _):
    with capture_logs() as logs:
        await node.until(lambda: any(entry["event"] == "a feature is off" for entry in logs), 15)


@pytest.mark.parametrize(
    ("name", "duty"),
    [
        ("cpu/kubelet-policy", stop_for_the_static_policy),
        ("mounts", stop_for_a_lost_mount),
        ("cpu/unused", report_an_unused_claim),
        ("pod-ends", notice_a_pods_end_without_cgroups),
        ("features", name_the_features_that_are_off),
    ],
)
def test_a_loop_with_rare_work_does_it_after_failing(play, monkeypatch, tmp_path, name, duty):
    monkeypatch.setattr(mounts, "_MOUNT_TABLE", tmp_path / "mountinfo")

    async def plot(node):
        mounts._MOUNT_TABLE.write_text(f"1 1 0:1 /cdi {node.root}/var/run/cdi rw - tmpfs tmpfs rw\n")
        await node.start_agent()
        node.strike(name)
        node.trapped.add(name)
        await duty(node, monkeypatch)
        assert node.failures[name]

    play(plot)


def test_a_takeover_goes_on_after_failing(play, monkeypatch):
    async def plot(node):
        async def listed_claims(_):
            await asyncio.sleep(2)
            return {("default", claimant.claim.name)}

        monkeypatch.setattr(takeover, "listed_claims", listed_claims)
        await node.start_agent()
        claimant = await node.run_pod(two_cpus())
        (record,) = node.root.glob("var/run/cdi/.pinfold/dra.cpu_*")
        node.world.agent.kill()
        record.unlink()  # Which leaves its CDI spec alone, as dra-driver-cpu does.
        await node.start_agent()
        node.strike("cpu/takeover")
        await node.until(lambda: record.exists() and f'"{claimant.claim.name}"' in record.read_text())
        assert node.failures == {"cpu/takeover": 1}

    play(plot)


@pytest.mark.parametrize("step", ["observe", "plan", "review"])
@pytest.mark.parametrize("resource", [CpuResource, MemoryResource, RdtResource], ids=lambda one: one.name)
def test_claims_are_not_ready_while_their_reconciler_fails_and_containers_start(play, resource, step):
    def fail(*_):
        raise PlantedError

    async def plot(node):
        await node.start_agent()
        claimant = await node.run_pod(*node.on_every_driver())
        well = dict.fromkeys((CPU, MEMORY, CACHE), ("True", "Granted"))
        await node.until(lambda: node.ready(claimant.claim) == well)
        name, driver = (
            f"{resource.name}/reconciler",
            {"cpu": CPU, "memory": MEMORY, "rdt": CACHE}[resource.name],
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(resource, step, fail)
            await node.until(
                lambda: node.ready(claimant.claim) == well | {driver: ("False", "NotEnforced")}, 15
            )
            assert await node.failing("/readyz") == {f"loop {name}"}
            assert await node.failing("/healthz") == set()

            other, second = await node.run_pod(), await node.run_pod(two_cpus())
            await claimant.restart_container(0)
            assert node.cpus_of(claimant) == claimant.claim.cpus
            assert node.cpus_of(second) == second.claim.cpus
            assert node.cpus_of(other) == node.world.cpus.all - claimant.claim.cpus - second.claim.cpus
        await node.until(lambda: node.ready(claimant.claim) == well)
        await asyncio.sleep(MENDED)
        assert await node.failing("/readyz") == set()

    play(plot)
