"""etcd, the API server, the scheduler and the controller manager. It knows nothing of nodes."""

import socket
from functools import partial
from pathlib import Path

from lab.credentials import Credentials
from lab.daemons import Daemon, Daemons
from lab.isolation.enclosure import Enclosure
from lab.options import Options
from lab.web import http_get

# The API server listens on the address of the Service `kubernetes`, so pods reach it with nothing between.
API_HOST, API_PORT = "10.96.0.1", 443
SERVER = f"https://{API_HOST}:{API_PORT}"
# Virtual nodes' way into the control plane's network.
GATEWAY = "192.0.2.1"
_ETCD_PORT, _CONTROLLERS_PORT, _SCHEDULER_PORT = 2379, 10257, 10259
_KEYS = Path("/var/lib/kubernetes")


class ControlPlane:
    def __init__(self, enclosure: Enclosure, options: Options) -> None:
        self.enclosure = enclosure
        self.credentials = Credentials()
        self._tls = self.credentials.client_tls()
        commands = _commands(options)
        self.daemons = Daemons(
            partial(enclosure.spawn, env=options.control_plane_env),
            {
                "etcd": Daemon(commands["etcd"], self._etcd_ready),
                "kube-apiserver": Daemon(
                    commands["kube-apiserver"], lambda: self._ok(API_PORT, "/readyz", API_HOST)
                ),
                "kube-scheduler": Daemon(
                    commands["kube-scheduler"], lambda: self._ok(_SCHEDULER_PORT, "/readyz")
                ),
                "kube-controller-manager": Daemon(
                    commands["kube-controller-manager"], lambda: self._ok(_CONTROLLERS_PORT, "/healthz")
                ),
            },
        )

    def boot(self) -> None:
        credentials = self.credentials
        files = {
            "ca.pem": credentials.ca_pem,
            "server.pem": credentials.issue("control-plane", hosts=[API_HOST]),
            "kubelet-client.pem": credentials.issue("kube-apiserver", "system:masters"),
            "service-accounts.key": credentials.signing_key(),
            "tokens.csv": f"{credentials.admin_token},admin,admin,system:masters\n",
            "admin.conf": credentials.admin_kubeconfig(SERVER),
        }
        # On loopback this makes every address of the range local.
        self.enclosure.run(["busybox", "ip", "address", "add", f"{API_HOST}/24", "dev", "lo"])
        self.enclosure.run(["busybox", "mkdir", str(_KEYS)])
        for name, text in files.items():
            self.enclosure.run(["busybox", "tee", str(_KEYS / name)], stdin=text)
        self.daemons.start("etcd")
        self.daemons.start("kube-apiserver")
        self.daemons.start("kube-scheduler", "kube-controller-manager")

    def _etcd_ready(self) -> bool:
        return http_get(lambda: self.enclosure.connect(_ETCD_PORT), "/health")[0] == 200

    def _ok(self, port: int, path: str, host: str = "127.0.0.1") -> bool:
        def connect() -> socket.socket:
            return self._tls.wrap_socket(self.enclosure.connect(port, host=host), server_hostname=host)

        return http_get(connect, path)[0] == 200


def _commands(options: Options) -> dict[str, list[str]]:
    gates = ",".join(f"{name}={str(on).lower()}" for name, on in options.feature_gates.items())
    server = [
        f"--tls-cert-file={_KEYS}/server.pem",
        f"--tls-private-key-file={_KEYS}/server.pem",
        *([f"--feature-gates={gates}"] if gates else []),
    ]
    client = [
        "--bind-address=127.0.0.1",
        f"--kubeconfig={_KEYS}/admin.conf",
        "--leader-elect=false",
        "--kube-api-qps=500",
        "--kube-api-burst=1000",
    ]
    return {
        "etcd": [
            "etcd",
            "--data-dir=/var/lib/etcd",
            f"--listen-client-urls=http://127.0.0.1:{_ETCD_PORT}",
            f"--advertise-client-urls=http://127.0.0.1:{_ETCD_PORT}",
            "--unsafe-no-fsync",
            "--log-level=warn",
        ],
        "kube-apiserver": [
            "kube-apiserver",
            *server,
            f"--bind-address={API_HOST}",
            f"--secure-port={API_PORT}",
            f"--etcd-servers=http://127.0.0.1:{_ETCD_PORT}",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/24",
            "--allow-privileged",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            f"--token-auth-file={_KEYS}/tokens.csv",
            f"--client-ca-file={_KEYS}/ca.pem",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={_KEYS}/service-accounts.key",
            f"--service-account-signing-key-file={_KEYS}/service-accounts.key",
            f"--kubelet-client-certificate={_KEYS}/kubelet-client.pem",
            f"--kubelet-client-key={_KEYS}/kubelet-client.pem",
            "--kubelet-preferred-address-types=InternalIP",
            # Otherwise open watches hold up a stop for a minute.
            "--shutdown-send-retry-after",
            "--shutdown-watch-termination-grace-period=1s",
            *(f"--runtime-config={setting}" for setting in options.runtime_config),
        ],
        "kube-scheduler": ["kube-scheduler", *server, *client, f"--secure-port={_SCHEDULER_PORT}"],
        "kube-controller-manager": [
            "kube-controller-manager",
            *server,
            *client,
            f"--secure-port={_CONTROLLERS_PORT}",
            f"--service-account-private-key-file={_KEYS}/service-accounts.key",
            f"--root-ca-file={_KEYS}/ca.pem",
            "--flex-volume-plugin-dir=/var/lib/volume-plugins",
        ],
    }
