"""Which releases and feature gates a lab runs, as the environment chooses them."""

import os
import re
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError
from lab.options import DRA_GATES, Options
from lab.programs.catalog import Programs, built_programs, packaged_programs

KUBERNETES = "PINFOLD_LAB_KUBERNETES"
CONTAINERD = "PINFOLD_LAB_CONTAINERD"
GATES = "PINFOLD_LAB_GATES"
OCI_RUNTIME = "PINFOLD_LAB_OCI_RUNTIME"
PROGRAMS = "PINFOLD_LAB_PROGRAMS"
LOGS = "PINFOLD_LAB_LOGS"

_ALPHA = {
    "DRAListTypeAttributes": True,
    "DRANodeAllocatableResources": True,
    "DRAResourcePoolStatus": True,
    "DRAWorkloadResourceClaims": True,
    "GenericWorkload": True,
}
_POOL_STATUS = "resource.k8s.io/v1alpha3=true"
# The gates and API versions that each release needs for the same DRA features. The rest are on already.
_DRA: dict[str, tuple[Mapping[str, bool], tuple[str, ...]]] = {
    "1.34": (DRA_GATES, ("resource.k8s.io/v1alpha3=true",)),
    "1.36": (
        {"DRADeviceTaintRules": True, **_ALPHA},
        ("resource.k8s.io/v1beta2=true", _POOL_STATUS, "scheduling.k8s.io/v1alpha2=true"),
    ),
    "1.37": (_ALPHA, (_POOL_STATUS, "scheduling.k8s.io/v1beta1=true")),
}
# The first of each tells the version.
_PROGRAMS = {
    "kubernetes": ("kubelet", "kube-apiserver", "kube-scheduler", "kube-controller-manager"),
    "containerd": ("containerd", "containerd-shim-runc-v2", "ctr"),
}
_PACKAGED = ("kubernetes-1.34", "containerd-1.7")


@dataclass(frozen=True)
class Versions:
    kubernetes: str = "1.34"
    containerd: str = "1.7"
    gates: str = "dra"
    oci_runtime: str = "runc"
    # A folder of ready binaries. With one, nothing is built.
    ready: Path | None = None

    def __post_init__(self) -> None:
        _require_choice(KUBERNETES, self.kubernetes, _DRA)
        _require_choice(CONTAINERD, self.containerd, ("1.7", "2"))
        _require_choice(GATES, self.gates, ("dra", "default"))
        _require_choice(OCI_RUNTIME, self.oci_runtime, ("runc", "crun"))
        if self.ready and not self.ready.is_dir():
            raise LabError(f"{PROGRAMS} names {self.ready}, which is not a folder.")

    @classmethod
    def from_environment(cls) -> "Versions":
        return cls(
            os.environ.get(KUBERNETES) or cls.kubernetes,
            os.environ.get(CONTAINERD) or cls.containerd,
            os.environ.get(GATES) or cls.gates,
            os.environ.get(OCI_RUNTIME) or cls.oci_runtime,
            _path(PROGRAMS),
        )

    def environment(self) -> dict[str, str]:
        """The variables that choose these releases and gates."""
        return {
            KUBERNETES: self.kubernetes,
            CONTAINERD: self.containerd,
            GATES: self.gates,
            OCI_RUNTIME: self.oci_runtime,
        }

    def programs(self) -> Programs:
        if self.ready:
            folders = [found for tool in self._tools if (found := _find_ready(self.ready, tool))]
            folders.append(self.ready)
        else:
            folders = [built_programs(tool) for tool in self._tools if tool not in _PACKAGED]
        return packaged_programs().preferring(*folders)

    def options(self, logs: Path | None = None) -> Options:
        gates, runtime_config = _DRA[self.kubernetes] if self.gates == "dra" else ({}, ())
        return Options(
            feature_gates=dict(gates),
            runtime_config=runtime_config,
            programs=self.programs(),
            logs=logs,
            oci_runtime=self.oci_runtime,
        )

    @property
    def _tools(self) -> tuple[str, str]:
        return f"kubernetes-{self.kubernetes}", f"containerd-{self.containerd}"


def options_from_environment() -> Options:
    """The options that the PINFOLD_LAB_ variables ask for. Missing programs are fetched or built."""
    return Versions.from_environment().options(_path(LOGS))


def reported_version(text: str) -> tuple[int, ...]:
    """The numbers in what a program says to --version, or in a version string. Empty if there are none."""
    found = re.search(r"(\d+)\.(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()


def _path(variable: str) -> Path | None:
    return Path(value) if (value := os.environ.get(variable)) else None


def _require_choice(variable: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise LabError(f"{variable} is {value!r}. Choose one of {', '.join(choices)}.")


def _find_ready(root: Path, tool: str) -> Path | None:
    """Where under `root` the programs of `tool` are. None leaves them to the packages."""
    project, _, release = tool.partition("-")
    names = _PROGRAMS[project]
    folder = root / tool if (root / tool).is_dir() else root
    missing = [name for name in names if not (folder / name).is_file()]
    if len(missing) == len(names) and tool in _PACKAGED:
        return None
    # The packages would fill the gap with another release, and the run would prove nothing.
    if missing:
        raise LabError(f"{PROGRAMS}: {folder} lacks {', '.join(missing)} for {project} {release}.")
    program = folder.resolve() / names[0]
    try:
        said = subprocess.run([program, "--version"], capture_output=True, errors="replace", timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LabError(f"{PROGRAMS}: cannot run {program}: {error}") from error
    version = ".".join(map(str, reported_version(said.stdout)))
    if not version.startswith(f"{release}."):
        variable = KUBERNETES if project == "kubernetes" else CONTAINERD
        raise LabError(
            f"{PROGRAMS}: {program} has version {version or 'unknown'}, but {variable} chooses {release}."
        )
    return folder
