"""The configuration files of a node, of whatever kind."""

import json
from pathlib import PurePath

from lab.images import PAUSE
from lab.options import Options
from lab.vm.machine import CgroupDriver

CONTAINERD_CONFIG = "/etc/containerd/config.toml"
CONTAINERD_STREAM_PORT = 10010
CNI_CONFIG = "/etc/cni/net.d/10-lab.conflist"
KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
KUBELET_KUBECONFIG = "/etc/kubernetes/kubelet.conf"
KUBELET_HEALTH_PORT = 10248
AGENT_PORT = 10472  # The chart's default.
CA_FILE = "/etc/kubernetes/ca.pem"


def containerd(
    cni_folder: PurePath,
    cgroup_driver: CgroupDriver,
    oci_runtime: str,
    *,
    nri: bool,
    cdi: bool,
    hugetlb: bool,
    slow: bool,
) -> str:
    # A busy emulated node overruns NRI's limits of 2 and 5 s, and containerd then drops the plugin.
    patience = 'plugin_request_timeout = "20s"\nplugin_registration_timeout = "20s"\n' if slow else ""
    return f"""\
version = 2
# It would make /opt/containerd.
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
enable_cdi = {json.dumps(cdi)}
disable_hugetlb_controller = {json.dumps(not hugetlb)}
stream_server_port = "{CONTAINERD_STREAM_PORT}"
# Lowering a score takes CAP_SYS_RESOURCE, which the machine may lack.
restrict_oom_score_adj = true
# Its profile would stay loaded in the host's kernel.
disable_apparmor = true

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
BinaryName = "{oci_runtime}"
SystemdCgroup = {json.dumps(cgroup_driver == "systemd")}

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = {json.dumps(str(cni_folder))}

[plugins."io.containerd.nri.v1.nri"]
disable = {json.dumps(not nri)}
plugin_path = "/var/lib/nri/plugins"
{patience}"""


def cni(number: int) -> str:
    """A veth pair for each pod, and a range of addresses for each node."""
    ipam = {
        "type": "host-local",
        "subnet": f"10.244.{number}.0/24",
        "routes": [{"dst": "0.0.0.0/0"}],
        "dataDir": "/run/cni-addresses",  # A reboot frees them.
    }
    return json.dumps({"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": ipam}]})


def kubelet(options: Options, cgroup_driver: CgroupDriver) -> str:
    config = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"x509": {"clientCAFile": CA_FILE}, "webhook": {"enabled": True}},
        "authorization": {"mode": "Webhook"},
        "healthzPort": KUBELET_HEALTH_PORT,
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": cgroup_driver,
        "failCgroupV1": False,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "resolvConf": "",
        "volumePluginDir": "/var/lib/kubelet/volume-plugins",
        "evictionHard": {"memory.available": "50Mi"},
        # A collected image could not be pulled again.
        "imageGCHighThresholdPercent": 100,
        "maxPods": 250,
        "kubeAPIQPS": 500,
        "kubeAPIBurst": 1000,
        "eventRecordQPS": 500,
        "eventBurst": 1000,
        # With this gate the kubelet puts up with limits that it may not raise.
        "featureGates": {**options.feature_gates, "KubeletInUserNamespace": True},
        "oomScoreAdj": 0,
        **options.kubelet_config,
    }
    return json.dumps(config, indent=2)
