"""`@pytest.mark.needs(...)`: a test that the lab at hand cannot run is reported as not run, with the reason.

cpus=8                 at least this many online CPUs
node="native" or "vm"  this kind of node
kubernetes=(1, 36)     this release or a later one
containerd=(2, 0)      the same for the runtime
oci_runtime="crun"     this OCI runtime
gate="NAME"            this feature gate on in the API server
without_gate="NAME"    this feature gate off
"""

import re

import pytest

from lab.versions import reported_version
from pinfold.model.cpuset import CpuSet


def dotted(version):
    return ".".join(map(str, version))


def gate_is_on(cluster, name):
    return gate_in_metrics(cluster.api, name)


def gate_in_metrics(api, name):
    """False also for a gate that the release does not know."""
    pattern = rf'^kubernetes_feature_enabled{{name="{re.escape(name)}",[^}}]*}} 1$'
    return bool(re.search(pattern, api.text("/metrics"), re.MULTILINE))


def unmet(
    cluster,
    *,
    cpus=0,
    node=None,
    kubernetes=(),
    containerd=(),
    oci_runtime=None,
    gate=None,
    without_gate=None,
):
    """What the cluster lacks, or None."""
    if node not in (None, "native", "vm"):
        raise ValueError(f"needs(node={node!r}): choose 'native' or 'vm'")
    if node and cluster.node.kind != node:
        return f"a {node} node; this one is {cluster.node.kind}"
    if cluster.version < kubernetes:
        return f"Kubernetes {dotted(kubernetes)}; this is {dotted(cluster.version)}"
    if cpus and (count := len(CpuSet.parse(cluster.node.read("/sys/devices/system/cpu/online")))) < cpus:
        return f"{cpus} CPUs; the node has {count}"
    if containerd and (found := reported_version(cluster.node.run(["containerd", "--version"]))) < containerd:
        return f"containerd {dotted(containerd)}; this is {dotted(found)}"
    if oci_runtime and cluster.node.oci_runtime != oci_runtime:
        return f"the OCI runtime {oci_runtime}; this is {cluster.node.oci_runtime}"
    if gate and not gate_is_on(cluster, gate):
        return f"the feature gate {gate}"
    if without_gate and gate_is_on(cluster, without_gate):
        return f"the feature gate {without_gate} off"
    return None


@pytest.fixture(autouse=True)
def _needs(request):
    for marker in request.node.iter_markers("needs"):
        if lack := unmet(request.getfixturevalue("cluster"), *marker.args, **marker.kwargs):
            pytest.skip(f"needs {lack}")
