"""Runs the files of examples/ in the lab."""

import contextlib
import json

from ruamel.yaml import YAML

from lab import chart
from lab.images import BUSYBOX
from lab.isolation.workspace import CHECKOUT
from testing.workloads import Pod

EXAMPLES = CHECKOUT / "examples"


def load(name, *swaps):
    """A swap is a text of the file and what stands in for it."""
    text = (EXAMPLES / f"{name}.yaml").read_text()
    for old, new in swaps:
        assert old in text
        text = text.replace(old, new)
    return list(YAML(typ="safe").load_all(text))


def apply_all(workloads, name, *swaps):
    objects = load(name, *swaps)
    pods = [one for one in objects if one["kind"] == "Pod"]
    for pod in pods:
        # The lab has no registry.
        for container in pod["spec"]["containers"]:
            is_ours = "pinfold" in container["image"]
            container["image"] = chart.import_image(workloads.cluster) if is_ours else BUSYBOX
    items = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    workloads.cluster.kubectl("apply", f"--namespace={workloads.namespace}", "--filename=-", stdin=items)
    return [Pod(workloads, pod["metadata"]["name"]) for pod in pods]


def apply(workloads, name, *swaps):
    [pod] = apply_all(workloads, name, *swaps)
    return pod


@contextlib.contextmanager
def pod_group(workloads):
    """The example's pods. Its claim goes only with the group."""
    cluster = workloads.cluster
    version = "scheduling.k8s.io/v1alpha2" if cluster.version < (1, 37) else "scheduling.k8s.io/v1beta1"
    try:
        yield apply_all(workloads, "features/pod-group", ("scheduling.k8s.io/v1alpha2", version))
    finally:
        workloads.delete_pods()
        cluster.api.delete(f"/apis/{version}/namespaces/{workloads.namespace}/podgroups/workers")
