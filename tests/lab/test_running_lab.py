"""What end-to-end tests rely on."""

import signal
import ssl
from pathlib import Path

import pytest

from lab.api import ApiError
from lab.cluster import start_cluster
from lab.errors import CommandError, LabError
from lab.images import BUSYBOX
from lab.waiting import wait_for
from lab.web import http_get

PODS = "/api/v1/namespaces/default/pods"
MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture(scope="module")
def lab(fit_host):
    with start_cluster() as cluster:
        yield cluster


def run_pod(lab, name):
    container = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", "echo hello; exec sleep 600"]}
    spec = {"hostNetwork": True, "containers": [container]}
    lab.api.create(PODS, {"metadata": {"name": name}, "spec": spec})
    wait_for(name, lambda: lab.api.get(f"{PODS}/{name}")["status"]["phase"] == "Running")
    return lab.api.get(f"{PODS}/{name}")["status"]["containerStatuses"][0]["containerID"]


@pytest.fixture(scope="module")
def container_id(lab):
    return run_pod(lab, "sleeper")


def test_logs_and_exec_work(lab, container_id):
    assert lab.kubectl("logs", "sleeper") == "hello\n"
    assert lab.kubectl("exec", "-i", "sleeper", "--", "rev", stdin="abc\n") == "cba\n"
    assert lab.node.read(f"/proc/{lab.node.container_pid(container_id)}/comm") == "sleep\n"


@pytest.fixture(scope="module")
def service(lab):
    """The address of a Service whose two pods answer with their names."""
    script = "trap exit TERM; hostname > /tmp/index.html; httpd -f -p 8080 -h /tmp & wait"
    for name in ("one", "two"):
        probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
        container = {
            "name": "main",
            "image": BUSYBOX,
            "command": ["sh", "-c", script],
            "readinessProbe": probe,
        }
        metadata = {"name": name, "labels": {"app": "web"}}
        lab.api.create(PODS, {"metadata": metadata, "spec": {"containers": [container]}})
    lab.restart("kube-apiserver")  # The lab must hear of a Service that is made afterwards, too.
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    made = lab.api.create("/api/v1/namespaces/default/services", {"metadata": {"name": "web"}, "spec": spec})
    return made["spec"]["clusterIP"]


def test_a_service_leads_to_its_ready_pods_in_turn(lab, service):
    def answers():
        return {lab.node.http_get(80, "/", service)[1] for _ in range(2)}

    wait_for("both pods to answer", lambda: answers() == {"one\n", "two\n"})
    lab.api.delete(f"{PODS}/two")
    wait_for("one pod to get all", lambda: answers() == {"one\n"})
    assert lab.kubectl("exec", "one", "--", "wget", "-qO-", f"http://{service}") == "one\n"


def test_the_kubelet_asks_the_api_server_about_its_callers(lab):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # It signs its own certificate.
    assert http_get(lambda: tls.wrap_socket(lab.node.connect(10250)), "/configz")[0] == 401
    config = lab.api.get(f"/api/v1/nodes/{lab.node.name}/proxy/configz")["kubeletconfig"]
    assert config["authorization"]["mode"] == "Webhook"


def test_the_dra_gates_are_on(lab):
    assert 'kubernetes_feature_enabled{name="DRAConsumableCapacity",stage="ALPHA"} 1' in lab.api.text(
        "/metrics"
    )
    assert lab.version == (1, 34, 3)


def test_api_verbs(lab):
    path = f"{MAPS}/verbs"
    made = lab.api.create(MAPS, {"metadata": {"name": "verbs"}, "data": {"a": "1"}})
    assert lab.api.patch(path, {"data": {"b": "2"}})["data"] == {"a": "1", "b": "2"}
    assert lab.api.patch(path, [{"op": "remove", "path": "/data/a"}])["data"] == {"b": "2"}
    with pytest.raises(ApiError, match=r"409 .* has been modified"):
        lab.api.replace(path, made)
    assert lab.api.delete(path) is not None
    assert lab.api.find(path) is None
    assert lab.api.delete(path) is None


def test_a_failed_command_raises_with_its_output(lab):
    argv = ["sh", "-c", "echo out; echo err >&2; exit 3"]
    assert lab.node.run(argv, check=False) == "out\n"
    with pytest.raises(CommandError, match="status 3:\nout\nerr"):
        lab.node.run(argv)
    with pytest.raises(CommandError, match="Cannot run no-such-program"):
        lab.node.run(["no-such-program"])
    with pytest.raises(LabError, match="did not end"):
        lab.node.run(["sleep", "60"], timeout=0.2)


@pytest.mark.parametrize(
    "folder", ["/etc", "/etc/containerd", "/var/lib/kubelet", "/var/run/cdi", "/var/log"]
)
def test_standard_folders_are_private(lab, folder):
    path = Path(folder, "pinfold-lab-probe")
    lab.node.write(path, "inside")
    assert lab.node.read(path) == "inside"
    assert not path.exists()
    lab.node.run(["rm", str(path)])


def test_the_host_is_read_only_but_for_the_checkout_and_tmp(lab, tmp_path):
    assert " ro," in next(line for line in lab.node.read("/proc/mounts").splitlines() if " / " in line)
    lab.node.write(tmp_path / "shared", "seen")
    assert (tmp_path / "shared").read_text() == "seen"
    assert lab.node.read(__file__) == Path(__file__).read_text()


def test_a_service_takes_signals_and_reports_its_end(lab):
    script = 'trap "exit 7" TERM; echo $$ $WORD; sleep 60 & wait'
    service = lab.node.spawn("probe", ["sh", "-c", script], env={"WORD": "hi"})
    assert wait_for("output", service.log) == f"{service.pid} hi\n"
    service.signal(signal.SIGSTOP)
    assert service.running
    assert service.stop() == 7

    again = lab.node.spawn("probe", ["sleep", "60"])
    assert again.kill() == -signal.SIGKILL
    assert again.log() == ""


def test_a_program_that_dies_at_start_is_reported_at_once(lab):
    service = lab.node.spawn("probe", ["sh", "-c", "echo bad flag; exit 2"])
    with pytest.raises(LabError, match=r"(?s)status 2 .*bad flag"):
        service.wait_ready(lambda: False)


def test_http_get(lab):
    assert lab.node.http_get(10248, "/healthz") == (200, "ok")
    assert lab.node.http_get(9, "/")[0] == 0


def test_nri_can_be_turned_off(lab):
    def listening():
        return "nri.sock" in lab.node.read("/proc/net/unix")

    for nri in (False, True):
        lab.node.configure_containerd(nri=nri)
        lab.node.restart("containerd")
        assert listening() == nri


@pytest.mark.parametrize("name", ["kubelet", "containerd", "kube-apiserver"])
def test_containers_outlive_a_restart_and_new_pods_start(lab, container_id, name):
    pid = lab.node.container_pid(container_id)
    (lab if name == "kube-apiserver" else lab.node).restart(name)
    assert run_pod(lab, f"after-{name}") != container_id
    assert lab.node.read(f"/proc/{pid}/comm") == "sleep\n"


def test_a_second_lab_in_one_process_is_refused_rather_than_awaited(lab):
    with pytest.raises(LabError, match="already runs a lab"), start_cluster():
        pass
    assert lab.api.text("/readyz") == "ok"
