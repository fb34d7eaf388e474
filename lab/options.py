"""What can be chosen about a cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lab.programs.catalog import Programs
from lab.vm.machine import Machine

DRA_GATES = {
    "DRAConsumableCapacity": True,
    "DRADeviceBindingConditions": True,
    "DRADeviceTaints": True,
    "DRAExtendedResource": True,
    "DRAPartitionableDevices": True,
    "ResourceHealthStatus": True,
}


@dataclass(frozen=True)
class Options:
    # For every Kubernetes program. Empty means the release's defaults.
    feature_gates: Mapping[str, bool] = field(default_factory=lambda: dict(DRA_GATES))
    # The API server's --runtime-config.
    runtime_config: tuple[str, ...] = ("resource.k8s.io/v1alpha3=true",)
    # Variables for the programs of the control plane.
    control_plane_env: Mapping[str, str] = field(default_factory=dict)
    # Fields of KubeletConfiguration that replace the lab's.
    kubelet_config: Mapping[str, object] = field(default_factory=dict)
    # None means the packaged programs.
    programs: Programs | None = None
    # A folder in which logs outlive the lab.
    logs: Path | None = None
    # One virtual node for each. Empty means one native node.
    machines: tuple[Machine, ...] = ()
    # What containerd starts containers with: "runc" or "crun".
    oci_runtime: str = "runc"
    # What virtual nodes run instead of `programs`. The nodes get the architecture of these.
    guest_programs: Programs | None = None
