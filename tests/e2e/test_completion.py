"""Completion of names, from the real API server."""

import os
import subprocess
import sysconfig

import pytest

from lab.programs.catalog import packaged_programs
from lab.waiting import wait_for
from testing.workloads import container


@pytest.mark.lengthy
def test_kubectl_completes_the_names_that_its_user_may_list(cluster, node, workloads, tmp_path):
    def offered(*words):
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.defpath])
        done = subprocess.run(
            [packaged_programs()["kubectl"], "__complete", "pinfold", *words],
            env={"PATH": path, "HOME": str(tmp_path), "KUBECONFIG": str(cluster.kubeconfig)},
            capture_output=True,
            text=True,
            check=True,
        )
        *names, directive = done.stdout.split()
        assert directive == ":4"
        return names

    def offers(names, *words):
        """The names come from the server's cache, which lags, and a slow answer counts as none."""

        def check():
            assert offered(*words) == names
            return True

        wait_for(f"the completion of {words}", check, timeout=30)

    ours = workloads.namespace
    for name in ("db-0", "web-0"):
        workloads.gated(name, container())
    workloads.claim("db-0-cpus")
    offers([node.name], "top", "")
    offers([f"node/{node.name}"], "map", "node/")
    offers(["db-0", "web-0"], "explain", "-n", ours, "")
    offers(["claim/db-0-cpus"], "explain", "-n", ours, "claim/")
    offers(["web-0"], "explain", "-A", "web-")
    assert offered("explain", "web-") == []

    cluster.kubectl("-n", ours, "create", "role", "pods", "--verb=list", "--resource=pods")
    cluster.kubectl(
        "-n", ours, "create", "rolebinding", "pods", "--role=pods", f"--serviceaccount={ours}:default"
    )
    token = cluster.kubectl("-n", ours, "create", "token", "default").strip()
    server = cluster.kubectl("config", "view", "--output=jsonpath={.clusters[0].cluster.server}")
    (tmp_path / "tenant").write_text(cluster.control_plane.credentials.token_kubeconfig(server, token))
    tenant = f"--kubeconfig={tmp_path}/tenant"
    offers(["db-0"], "explain", tenant, "-n", ours, "db")
    assert offered("top", tenant, "") == []
