"""Nobody is evicted from a node that would not take the pod for another reason."""

import pytest

from testing.contention import CPU, HOSTNAME, ZONE, Scene, ask, attracted, repelling, term
from testing.deciding import outcome

ON_A, ON_B = ("a", {"on-a"}), ("b", {"on-b"})


@pytest.fixture
def scene():
    """Other things being equal, the victim is on `a`."""
    scene = Scene()
    for name, zone, priority in (("a", "east", 0), ("b", "west", 10)):
        scene.node(name, labels={ZONE: zone})
        scene.running(f"on-{name}", name, priority, {"cpu0": 8})
    scene.node("c", labels={ZONE: "east"}, taints=[{"key": "kept", "effect": "NoSchedule"}])
    scene.waiting("high", 100, ask(CPU, 4), labels={"app": "db"})
    assert outcome(scene) == ON_A
    return scene


@pytest.fixture
def spec(scene):
    return scene.get("pods", "high")["spec"]


def test_selectors_taints_and_cordons(scene, spec):
    spec["nodeSelector"] = {ZONE: "west"}
    assert outcome(scene) == ON_B
    scene.get("nodes", "b")["spec"]["taints"] = [{"key": "tier", "value": "5", "effect": "NoSchedule"}]
    spec["tolerations"] = [{"key": "tier", "operator": "Gt", "value": "5"}]
    assert "does not tolerate its taint tier=5" in outcome(scene)
    spec["tolerations"][0]["value"] = "4"
    assert outcome(scene) == ON_B
    scene.get("nodes", "b")["spec"]["unschedulable"] = True
    assert "node.kubernetes.io/unschedulable" in outcome(scene)


@pytest.mark.parametrize("resource", ["cpu", "hugepages-2Mi", "ephemeral-storage", "example.com/gpu"])
def test_requests_of_any_resource_with_those_of_sidecars_and_the_overhead(scene, spec, resource):
    for node in "ab":
        scene.get("nodes", node)["status"]["allocatable"][resource] = "10"
    plain = scene.running("plain", "a", 100, requests={resource: "4"})
    spec["containers"][0]["resources"]["requests"] = {resource: "4"}
    spec["initContainers"] = [
        {"name": "side", "restartPolicy": "Always", "resources": {"requests": {resource: "2"}}}
    ]
    assert outcome(scene) == ON_A
    spec["overhead"] = {resource: "1"}
    assert outcome(scene) == ON_B
    plain["spec"]["priority"] = 0
    assert outcome(scene) == ("a", {"on-a", "plain"})


def test_room_for_a_nominated_pod_is_left_unless_it_ranks_lower(scene):
    other = scene.pod("other", 100, [], requests={"cpu": "62"})
    other["status"]["nominatedNodeName"] = "a"
    assert outcome(scene) == ON_B
    other["spec"]["priority"] = 99
    assert outcome(scene) == ON_A


def test_the_hold_needs_a_pod_slot_and_a_hostname(scene):
    scene.get("nodes", "a")["status"]["allocatable"]["pods"] = "1"
    del scene.get("nodes", "b")["metadata"]["labels"][HOSTNAME]
    assert "too many pods" in outcome(scene)
    assert f"lacks the label {HOSTNAME}" in outcome(scene)


def test_host_ports(scene, spec):
    [port] = scene.running("proxy", "a", 100, port=80)["spec"]["containers"][0]["ports"]
    spec["containers"][0]["ports"] = [{"hostPort": 80, "hostIP": "10.0.0.1"}]
    assert outcome(scene) == ON_B
    port["hostIP"] = "10.0.0.2"
    assert outcome(scene) == ON_A


@pytest.mark.parametrize("is_own", [True, False])
def test_anti_affinity_works_both_ways_and_across_a_zone(scene, spec, is_own):
    peer = scene.running("peer", "c", 0, labels={"app": "db"})
    (spec if is_own else peer["spec"])["affinity"] = repelling(wish := term(ZONE, app="db"))
    assert outcome(scene) == ON_B
    peer["metadata"]["namespace"] = "other"
    assert outcome(scene) == ON_A
    for namespace in ("default", "other"):
        scene.add("namespaces", namespace, {"labels": {"team": "x"}}, is_namespaced=False)
    wish["namespaceSelector"] = {"matchLabels": {"team": "x"}}
    assert outcome(scene) == ON_B
    peer["spec"]["nodeName"] = "a"
    assert outcome(scene) == ("a", {"on-a", "peer"})


def test_affinity(scene, spec):
    spec["affinity"] = attracted(term(ZONE, app="db"))
    assert outcome(scene) == ON_A  # The first of its kind may go anywhere.
    scene.running("peer", "b", 0, labels={"app": "db"})
    assert outcome(scene) == ON_B
    scene.get("pods", "on-b")["metadata"]["labels"] = {"app": "db"}
    assert "hold too few" in outcome(scene)


def test_free_devices_are_not_left_to_a_scheduler_that_would_evict_the_pods_friend(scene, spec):
    spec["affinity"] = attracted(term(ZONE, app="cache"))
    scene.node("d", labels={ZONE: "east"}, cpu="4")
    scene.running("cache", "d", 0, labels={"app": "cache"}, requests={"cpu": "4"})
    assert outcome(scene) == ON_A


def test_topology_spread(scene, spec):
    spread = term(ZONE, app="db") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spec["topologySpreadConstraints"] = [spread]
    scene.running("peer", "c", 0, labels={"app": "db"})
    assert outcome(scene) == ON_B
    spread["nodeTaintsPolicy"] = "Honor"
    assert outcome(scene) == ON_A
    for node in "ab":
        scene.running(f"peer-{node}", node, 100, labels={"app": "db"})
    assert outcome(scene) == ON_A
    spread["minDomains"] = 3
    assert "topology spread leaves it out" in outcome(scene)
    scene.get("pods", "high")["metadata"]["labels"]["revision"] = "2"
    spread["matchLabelKeys"] = ["revision"]
    assert outcome(scene) == ON_A


def test_a_feature_that_the_node_must_declare(scene, spec):
    spec["containers"][0]["restartPolicyRules"] = [{"action": "RestartAllContainers"}]
    scene.get("nodes", "b")["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
    assert outcome(scene) == ON_B


@pytest.fixture
def claim(scene, spec):
    spec["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    assert "data is missing" in outcome(scene)
    for node in "ab":
        drivers = [{"name": "disk.example.com", "allocatable": {"count": 2}}]
        scene.add("csinodes", node, is_namespaced=False, spec={"drivers": drivers})
    return scene.add("persistentvolumeclaims", "data", spec={}, status={"phase": "Pending"})


def test_a_bound_volume(scene, spec, claim):
    claim["spec"]["volumeName"], claim["status"]["phase"] = "disk", "Bound"
    csi = {"csi": {"driver": "disk.example.com"}}
    volume = scene.add(
        "persistentvolumes", "disk", {"labels": {ZONE: "north__west"}}, is_namespaced=False, spec=csi
    )
    assert outcome(scene) == ON_B
    volume["metadata"]["labels"] = {}
    assert outcome(scene) == ON_A
    mounts = [{"name": "a", "ephemeral": {}}, {"name": "b", "persistentVolumeClaim": {"claimName": "data"}}]
    scene.running("other", "a", 100, volumes=mounts)
    assert outcome(scene) == ON_B
    scene.get("csinodes", "b")["spec"]["drivers"] = []
    assert "limit of attached volumes; it lacks the CSI driver disk.example.com" in outcome(scene)
    claim["spec"]["accessModes"] = ["ReadWriteOncePod"]
    assert "another has it" in outcome(scene)


def test_a_volume_that_is_yet_to_be_made(scene, claim):
    claim["spec"]["storageClassName"] = "fast"
    fast = scene.add("storageclasses", "fast", is_namespaced=False, provisioner="disk.example.com")
    assert outcome(scene).endswith("is not bound yet")
    fast["volumeBindingMode"] = "WaitForFirstConsumer"
    assert outcome(scene) == ON_A
    fast["allowedTopologies"] = [{"matchLabelExpressions": [{"key": ZONE, "values": ["west"]}]}]
    assert outcome(scene) == ON_B
    scene.add("csidrivers", "disk.example.com", is_namespaced=False, spec={"storageCapacity": True})
    assert "cannot tell which node has the storage capacity" in outcome(scene)
    fast["provisioner"] = "kubernetes.io/no-provisioner"
    assert "cannot tell which node has a volume" in outcome(scene)


def test_an_inline_disk_is_not_modelled(scene, spec):
    spec["volumes"] = [{"name": "data", "iscsi": {}}]
    assert "inline disk" in outcome(scene)
