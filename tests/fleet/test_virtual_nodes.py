"""What the lab promises of virtual nodes."""

import signal

import pytest

from lab import images
from lab.errors import CommandError, LabError
from lab.waiting import wait_for

pytestmark = [pytest.mark.emulated, pytest.mark.lengthy]

PODS = "/api/v1/namespaces/default/pods"
SYSTEM = "/sys/devices/system"


def test_each_node_runs_a_pod_under_its_cgroup_driver(lab):
    for node in lab.nodes:
        container = {"name": "main", "image": images.BUSYBOX, "command": ["sh", "-c", "hostname; sleep 600"]}
        spec = {"hostNetwork": True, "nodeName": node.name, "containers": [container]}
        lab.api.create(PODS, {"metadata": {"name": node.name}, "spec": spec})
    for node, cgroup in zip(lab.nodes, ("0::/kubepods/", ":cpuset:/kubepods.slice/"), strict=True):
        path = f"{PODS}/{node.name}"
        wait_for(path, lambda path=path: lab.api.get(path)["status"]["phase"] == "Running", timeout=150)
        assert lab.kubectl("exec", "-i", node.name, "--", "rev", stdin="abc\n") == "cba\n"
        assert lab.kubectl("logs", node.name) == f"{node.name}\n"
        pid = node.container_pid(lab.api.get(path)["status"]["containerStatuses"][0]["containerID"])
        assert cgroup in node.read(f"/proc/{pid}/cgroup")


def test_the_api_address_fits_the_certificate(lab):
    script = (
        "import socket, ssl, sys; tls = ssl.create_default_context(cafile='/etc/kubernetes/ca.pem');"
        "plain = socket.create_connection(tuple(sys.argv[1:]));"
        "print(tls.wrap_socket(plain, server_hostname=sys.argv[1]).version())"
    )
    argv = ["/opt/python/bin/python3", "-c", script, *map(str, lab.node.api_address)]
    assert lab.node.run(argv) == "TLSv1.3\n"


def test_a_numa_node_without_cpus_has_memory_and_hugepages(lab):
    node = lab.node
    assert [node.read(f"{SYSTEM}/node/{name}") for name in ("has_cpu", "has_memory")] == ["0\n", "0-1\n"]
    node.set_hugepages(1, 8)
    free = [node.read(f"{SYSTEM}/node/node{n}/hugepages/hugepages-2048kB/free_hugepages") for n in (0, 1)]
    assert free == ["0\n", "8\n"]
    assert "hugetlb" in node.read("/sys/fs/cgroup/kubepods/cgroup.controllers").split()


def test_a_cpu_goes_offline_and_comes_back(lab):
    for online, expected in ((False, "0-1,3\n"), (True, "0-3\n")):
        lab.node.set_cpu_online(2, online)
        assert lab.node.read(f"{SYSTEM}/cpu/online") == expected
    assert lab.node.read(f"{SYSTEM}/cpu/cpu2/topology/thread_siblings_list") == "2-3\n"


def test_a_second_archive_replaces_the_first_on_its_way_in(lab, tmp_path):
    archive = tmp_path / "images.tar"
    images.write_archive(lab.programs["busybox"], archive)
    archive.write_bytes(archive.read_bytes().replace(b"localhost/busybox:lab", b"localhost/another:lab"))
    lab.node.import_image(archive)
    assert "localhost/another:lab" in lab.node.run(["ctr", "--namespace=k8s.io", "images", "list", "-q"])


def test_failures_look_as_on_a_native_node(lab):
    with pytest.raises(CommandError, match="status 3:\nout\nerr"):
        lab.node.run(["sh", "-c", "cat; echo err >&2; exit 3"], stdin="out\n")
    with pytest.raises(CommandError, match="Cannot run no-such-program"):
        lab.node.run(["no-such-program"])
    with pytest.raises(CommandError, match="No such file"):
        lab.node.read("/no/such/file")
    with pytest.raises(LabError, match="did not end"):
        lab.node.run(["sleep", "60"], timeout=0.2)
    assert lab.node.http_get(9, "/")[0] == 0


def test_a_service_takes_signals_and_reports_its_end(lab):
    script = 'trap "echo bye; exit 7" TERM; echo $$ $WORD; sleep 60 & wait'
    service = lab.node.spawn("probe", ["sh", "-c", script], env={"WORD": "hi"})
    assert wait_for("output", service.log) == f"{service.pid} hi\n"
    service.signal(signal.SIGSTOP)
    assert service.stop() == 7
    assert service.log().endswith("bye\n")
    assert lab.node.spawn("probe", ["sleep", "60"]).kill() == -signal.SIGKILL


def test_under_systemd_the_daemons_are_units_that_the_lab_follows(lab):
    node = lab.nodes[1]
    for name in ("containerd", "kubelet"):
        assert f":/system.slice/{name}.service\n" in node.read(f"/proc/{node.daemons[name].pid}/cgroup")
    first = node.daemons["containerd"]
    node.run(["systemctl", "restart", "containerd"])
    second = node.daemons["containerd"]
    assert (first.poll(), second.poll()) == (0, None)
    assert second.kill() == -signal.SIGKILL
    node.start("containerd")
    log = node.daemons["containerd"].log
    wait_for("its log", lambda: "containerd successfully booted" in log())
    assert log().count("starting containerd") == 1
