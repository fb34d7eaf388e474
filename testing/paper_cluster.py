"""A cluster that exists only as objects, served in pages on a loopback port. It schedules nothing."""

import contextlib
import copy
import functools
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from pinfold.cli.main import run

DRA = "/apis/resource.k8s.io/v1"
VIEWER_TOKEN = "/api/v1/namespaces/kube-system/serviceaccounts/pinfold-viewer/token"
_CLASSES = {
    "dra.cpu": 'device.driver == "dra.cpu"',
    "dra.cpu-core": 'device.attributes["dra.cpu"].?level.orValue("") == "core"',
    "dra.memory": 'device.attributes["resource.kubernetes.io"].?hugeTLB.orValue(true) == false',
    "dra.hugepages-2m": 'device.attributes["resource.kubernetes.io"].?pageSize.orValue("") == "2Mi"',
    "dra.hugepages-1g": 'device.attributes["resource.kubernetes.io"].?pageSize.orValue("") == "1Gi"',
    "dra.cache": 'device.driver == "dra.cache"',
}
_KINDS = (
    *("nodes", "pods", "events", "resourceslices", "resourceclaims", "deviceclasses", "devicetaintrules"),
    *("poddisruptionbudgets", "namespaces", "csinodes"),
)
WITH_CACHE = ("--group-by=uncorecache", "--cache-claim-ways=6", "--cache-claim-groups=2")


@functools.cache
def _slices(machine, *flags):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        source = f"--machine={machine}" if isinstance(machine, str) else f"--host-root={machine}"
        assert run(["slices", "-o", "json", source, *flags]) == 0
    return json.loads(text.getvalue())["items"]


class PaperCluster:
    """Serves at `url` inside `with`."""

    def __init__(self):
        self.items = {kind: [] for kind in _KINDS}
        self.pages = {"/version": {"gitVersion": "v1.36.2"}}  # Other answers, by path. An int is a status.
        self.requests = []
        self.tokens = {}  # What was sent for an agent to check, by path.
        self.cached = None  # Set it to a dict, and each answer is encoded once.
        for name, expression in _CLASSES.items():
            self.add("deviceclasses", name, spec={"selectors": [{"cel": {"expression": expression}}]})

    def add(self, kind, name, namespace=None, metadata=None, **body):
        named = {"name": name, "uid": f"uid-{name}", **({"namespace": namespace} if namespace else {})}
        self.items[kind].append(item := {"metadata": named | (metadata or {}), **body})
        return item

    def node(self, name, machine="intel-2s", *flags):
        """`machine` is a sample's name, or the Path of a host root. Gives its devices, by name."""
        self.add("nodes", name, status={"nodeInfo": {"containerRuntimeVersion": "containerd://2.1.0"}})
        devices = {}
        for index, one in enumerate(copy.deepcopy(_slices(machine, *flags))):
            one["spec"]["nodeName"] = one["spec"]["pool"]["name"] = name
            self.add("resourceslices", f"{index:05x}-{name}", spec=one["spec"])
            devices |= {device["name"]: device for device in one["spec"].get("devices", ())}
        return devices

    def hold(self, name, node, shares, namespace="default", **more):
        """An allocated claim. `shares` has, by device, the amounts taken, or None for all of it."""
        drivers = {"cpu": "dra.cpu", "cac": "dra.cache", "mem": "dra.memory", "hug": "dra.memory"}
        results = [
            {"request": device[:3], "driver": drivers[device[:3]], "pool": node, "device": device, **more}
            | ({"shareID": name, "consumedCapacity": amounts} if amounts else {})
            for device, amounts in shares.items()
        ]
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": terms}}
        return self.add("resourceclaims", name, namespace, spec={}, status={"allocation": allocation})

    def pod(self, name, *requests, constraints=(), status=None, **spec):
        """It uses the claim of its name, which is made if there are requests."""
        if requests:
            devices = {"requests": list(requests), "constraints": list(constraints)}
            self.add("resourceclaims", name, "default", spec={"devices": devices})
        containers = [{"name": "main", "resources": {"claims": [{"name": "it"}]}}]
        spec = {
            "resourceClaims": [{"name": "it", "resourceClaimName": name}],
            "containers": containers,
        } | spec
        return self.add("pods", name, "default", spec=spec, status=status or {"phase": "Pending"})

    def agent(self, node, report, port=10472):
        labels = {"app.kubernetes.io/name": "pinfold", "app.kubernetes.io/component": "agent"}
        metadata = {"labels": labels, "ownerReferences": [{"kind": "DaemonSet"}]}
        metadata["annotations"] = {"pinfold.dev/port": str(port)}
        containers = [{"name": "agent"}]
        spec = {
            "nodeName": node,
            "hostNetwork": True,
            "serviceAccountName": "pinfold",
            "containers": containers,
        }
        self.pages[VIEWER_TOKEN] = lambda body: {"status": {"token": f"for {body['spec']['audiences']}"}}
        self.add("pods", f"agent-{node}", "kube-system", metadata, spec=spec, status={"phase": "Running"})
        self.pages[path := f"/api/v1/namespaces/kube-system/pods/agent-{node}:{port}/proxy/node"] = report
        return path

    def answer(self, target, body):
        url = urlsplit(target)
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        self.requests.append(target)
        if path in self.pages:
            page = self.pages[path]
            return page(body) if callable(page) else page
        *above, last = path.split("/")
        namespace = above[above.index("namespaces") + 1] if "namespaces" in above else None
        kind = last if last in self.items else above[-1]
        items = [
            one for one in self.items.get(kind, ()) if namespace in (None, one["metadata"].get("namespace"))
        ]
        if kind != last:
            return next((one for one in items if one["metadata"]["name"] == last), 404)
        field, _, value = query.get("fieldSelector", "").partition("=")
        if field in ("spec.nodeName", "status.phase"):
            outer, inner = field.split(".")
            items = [one for one in items if one[outer].get(inner) == value]
        start = int(query.get("continue", 0))
        end = start + int(query["limit"])
        return {"items": items[start:end], "metadata": {"continue": str(end)} if end < len(items) else {}}

    def __enter__(self):
        cluster = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if token := self.headers.get("X-Pinfold-Token"):
                    cluster.tokens[unquote(self.path)] = token
                cached = {} if cluster.cached is None else cluster.cached
                if self.path not in cached:
                    page = cluster.answer(self.path, body and json.loads(body))
                    status, page = (page, {"message": "refused"}) if isinstance(page, int) else (200, page)
                    cached[self.path] = status, page if isinstance(page, bytes) else json.dumps(page).encode()
                with contextlib.suppress(ConnectionError):  # A command that fails drops its other requests.
                    self.send_response(cached[self.path][0])
                    self.end_headers()
                    self.wfile.write(cached[self.path][1])

            do_POST = do_GET  # noqa: N815

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
