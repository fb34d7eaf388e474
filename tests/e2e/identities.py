"""Clients of the lab's API server that have less than an admin's rights."""

import base64
import json
import re
import tempfile
from contextlib import closing

from lab import chart, node_config
from lab.api import Api


def client(cluster, token, tls=None):
    port = int(re.search(r"127\.0\.0\.1:(\d+)", cluster.kubeconfig.read_text())[1])
    return closing(Api(port, tls or cluster.control_plane.credentials.client_tls(), token))


def agent_client(cluster):
    """With the very token that the kubelet gave the agent's pod."""
    uid = chart.agent_pod(cluster).get()["metadata"]["uid"]
    command = f"cat /var/lib/kubelet/pods/{uid}/volumes/*projected/*/token"
    return client(cluster, cluster.node.run(["sh", "-c", command]))


def kubelet_client(cluster):
    [user] = json.loads(cluster.node.read(node_config.KUBELET_KUBECONFIG))["users"]
    tls = cluster.control_plane.credentials.client_tls()
    with tempfile.NamedTemporaryFile() as file:
        file.write(base64.b64decode(user["user"]["client-key-data"]))
        file.flush()
        tls.load_cert_chain(file.name)
    return client(cluster, "", tls)


def owner_client(cluster, namespace):
    """Has the built-in role `admin` there."""
    account = f"--serviceaccount={namespace}:default"
    cluster.kubectl("create", "rolebinding", "owner", "--clusterrole=admin", account, "-n", namespace)
    return client(cluster, cluster.kubectl("create", "token", "default", "-n", namespace).strip())


def may(api, verb, resource, namespace=""):
    """`resource` is such as `resourceclaims.resource.k8s.io/status`."""
    qualified, _, subresource = resource.partition("/")
    plural, _, group = qualified.partition(".")
    asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
    review = {"spec": {"resourceAttributes": asked | {"namespace": namespace}}}
    return api.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)["status"]["allowed"]


def a_slice(node, pool=None, driver="dra.cpu", name="trial"):
    pool = {"name": pool or node, "generation": 1, "resourceSliceCount": 1}
    return {"metadata": {"name": name}, "spec": {"driver": driver, "nodeName": node, "pool": pool}}
