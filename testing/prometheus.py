"""A real Prometheus in the lab, configured from the chart's PodMonitor as the operator would."""

import contextlib
import json
import re
from urllib.parse import urlencode

from lab.isolation.workspace import CHECKOUT
from lab.programs.prometheus import prometheus

ALERTS = CHECKOUT / "deploy/alerts.yaml"
META = "__meta_kubernetes_pod_"
_PORT = 19090  # On the loopback of the lab's own network.


def meta_label(kind, key):
    return f"{META}{kind}_{re.sub(r'[^a-zA-Z0-9]', '_', key)}"


def relabelling(monitor, endpoint):
    """The operator puts its filters and its own labels before the endpoint's rules."""
    yield {"source_labels": [f"{META}phase"], "regex": "Failed|Succeeded", "action": "drop"}
    for key, value in monitor["spec"]["selector"]["matchLabels"].items():
        yield {"source_labels": [meta_label("label", key)], "regex": value, "action": "keep"}
    if port := endpoint.get("port"):
        yield {"source_labels": [f"{META}container_port_name"], "regex": port, "action": "keep"}
        yield {"target_label": "endpoint", "replacement": port}
    yield {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}
    yield {"source_labels": [f"{META}container_name"], "target_label": "container"}
    yield {"source_labels": [f"{META}name"], "target_label": "pod"}
    yield {"target_label": "job", "replacement": "{namespace}/{name}".format(**monitor["metadata"])}
    for rule in endpoint["relabelings"]:
        yield {key.replace("Label", "_label"): value for key, value in rule.items()}


class Prometheus:
    def __init__(self, node):
        self._node = node

    def get(self, path, **parameters):
        status, text = self._node.http_get(_PORT, f"/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, text
        return json.loads(text)["data"]

    def query(self, expression):
        """Labels and a value for each series."""
        return [
            (one["metric"], float(one["value"][1])) for one in self.get("query", query=expression)["result"]
        ]

    def rules(self):
        return [rule for group in self.get("rules")["groups"] for rule in group["rules"]]


@contextlib.contextmanager
def scraping(node, monitor, folder):
    """On a native node. It finds its targets through the API server, and has the alerts as they are."""
    pods = {
        "role": "pod",
        "kubeconfig_file": node.kubeconfig,
        "namespaces": {"names": [monitor["metadata"]["namespace"]]},
    }
    jobs = [
        {
            "job_name": str(number),
            "metrics_path": endpoint["path"],
            "scrape_interval": endpoint["interval"],
            "kubernetes_sd_configs": [pods],
            "relabel_configs": list(relabelling(monitor, endpoint)),
        }
        for number, endpoint in enumerate(monitor["spec"]["podMetricsEndpoints"])
    ]
    config = {"global": {"evaluation_interval": "1s"}, "rule_files": [str(ALERTS)], "scrape_configs": jobs}
    (folder / "config.yaml").write_text(json.dumps(config))
    flags = (
        f"--config.file={folder}/config.yaml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address=127.0.0.1:{_PORT}",
    )
    server = node.spawn("prometheus", [str(prometheus()), *flags])
    try:
        server.wait_ready(lambda: node.http_get(_PORT, "/-/ready")[0] == 200)
        yield Prometheus(node)
    finally:
        server.stop()
