"""A claim's containers run on exactly its CPUs, and no other container does."""

import pytest

from lab.waiting import wait_for
from testing.workloads import STAY, allowed_cpus, container, request

INDIVIDUAL = "--cpu-device-mode=individual"


@pytest.mark.emulated
@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("flags", "wish"), [((), request(1)), ((INDIVIDUAL,), request(None))], ids=["grouped", "individual"]
)
def test_the_pool_shrinks_before_the_claimant_starts_and_grows_back(agent, workloads, online, flags, wish):
    agent.ensure(*flags)
    web = workloads.pod("web").running()
    assert web.cpus() == online

    # The claimant's first instructions read its neighbour's CPUs.
    workloads.claim("db", wish)
    peek = f"grep Cpus_allowed_list /proc/{web.pid()}/status; {STAY}"
    db = workloads.pod("db", container(claims=["db"], script=peek), hostPID=True).running()
    own = db.cpus()
    assert len(own) == 1
    wait_for("db's log", lambda: db.log().count("Cpus_allowed") == 2)
    assert allowed_cpus(db.log()) == [own, online - own]
    uid = workloads.cluster.api.get(f"{workloads.claims}/db")["metadata"]["uid"]
    assert f"DRA_CPUSET_{uid}={own}\0" in workloads.node.read(f"/proc/{db.pid()}/environ")
    assert workloads.pod("later").running().first_cpus() == online - own

    # The kubelet lets a pod go only after its claims are released.
    db.delete()
    web.wait_for_cpus(online, timeout=1)
    assert agent.booked() == []


@pytest.mark.needs(node="native")  # They swamp an emulated one.
def test_thirty_pods_started_at_once(agent, workloads, online):
    agent.ensure()
    count = min(agent.offered_count(), 6)
    pods = [
        workloads.pinned(f"pod-{n}") if n % 5 == 2 and n // 5 < count else workloads.pod(f"pod-{n}")
        for n in range(30)
    ]
    for pod in pods:
        pod.running()

    claimants = pods[2::5][:count]
    pool = online
    for pod in claimants:
        own = pod.first_cpus()
        assert (len(own), pod.cpus()) == (1, own)
        assert own <= pool
        pool -= own
    assert {pod.cpus() for pod in pods if pod not in claimants} == {pool}
    assert {pod.status()["restartCount"] for pod in pods} == {0}


def test_init_container_sidecar_and_restart(agent, workloads, online):
    agent.ensure()
    workloads.claim("cpu")
    scratch = {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
    fail_once = f"[ -e /scratch/ran ] || {{ touch /scratch/ran; exit 1; }}; {STAY}"
    pod = workloads.pod(
        "app",
        container(claims=["cpu"], script=fail_once, **scratch),
        initContainers=[
            container("sidecar", restartPolicy="Always"),
            container("init", claims=["cpu"], script="true"),
        ],
        volumes=[{"name": "scratch", "emptyDir": {}}],
    ).running(restarts=1)

    own = pod.cpus()
    assert len(own) == 1
    assert pod.first_cpus("init") == pod.first_cpus() == own
    assert pod.first_cpus("sidecar") == pod.cpus("sidecar") == online - own


def test_a_container_that_names_an_admin_request_stays_in_the_pool(agent, workloads, online):
    agent.ensure(INDIVIDUAL)
    workloads.claim("cpu", request(None, "work"))
    workloads.claim("watch", request(None, "all", adminAccess=True))
    pod = workloads.pod("app", container(claims=["cpu/work"]), container("monitor", claims=["watch/all"]))
    own = pod.running().cpus()
    assert len(own) == 1
    assert pod.running("monitor").cpus("monitor") == online - own


@pytest.mark.needs(cpus=8, gate="DRAConsumableCapacity")
@pytest.mark.emulated
def test_a_container_that_names_one_request_gets_that_request(agent, workloads):
    agent.ensure()
    workloads.claim("cpu", request(2, "big"), request(1, "small"))
    names = {"big": "cpu/big", "small": "cpu/small", "both": "cpu"}
    pod = workloads.pod("app", *(container(name, claims=[claim]) for name, claim in names.items()))
    big, small, both = (pod.running(name).cpus(name) for name in names)
    assert [pod.first_cpus(name) for name in names] == [big, small, both]
    assert (len(big), len(small), len(both)) == (2, 1, 3)
    assert both == big | small
    assert f"={small}\0" in workloads.node.read(f"/proc/{pod.pid('small')}/environ")


def test_forged_variables_gain_nothing(agent, workloads, online):
    agent.ensure()
    uid = workloads.claim("db")["metadata"]["uid"]
    own = workloads.pod("db", container(claims=["db"])).running().cpus()
    forged = {f"DRA_CPUSET_{uid}": str(own), f"PINFOLD_GRANT_{uid}_0": f"{'0' * 32}/{own}"}
    thief = workloads.pod(
        "thief", container(env=[{"name": name, "value": value} for name, value in forged.items()])
    )
    assert thief.running().first_cpus() == thief.cpus() == online - own
    assert "gets no CPUs" in thief.event("PINFOLD_GRANT_")


@pytest.mark.emulated
def test_a_cpuset_changed_behind_the_agent_is_repaired(agent, workloads, online):
    agent.ensure()
    web = workloads.pod("web").running()
    own = workloads.pinned("db").running().cpus()
    agent.pause()
    try:
        workloads.node.write(f"{web.cgroup('cpuset')}/cpuset.cpus", str(online))
        assert web.cpus() == online
    finally:
        agent.resume()
    web.wait_for_cpus(online - own)


@pytest.mark.needs(without_gate="DRAConsumableCapacity")
def test_without_consumable_capacity_a_claim_takes_a_whole_device(agent, workloads):
    agent.ensure()
    assert not any("allowMultipleAllocations" in device for device in agent.devices())
    assert "drops consumable capacity" in agent.pod.log()
    sizes = {device["attributes"]["dra.cpu/numCPUs"]["int"] for device in agent.devices()}
    assert len(workloads.pinned("db").running().cpus()) in sizes
