"""A stub API server for the controller. It keeps any kind of object, evicts, and schedules nothing."""

import itertools
import json
import time

from aiohttp import web

from testing.contention import OWN_NAMESPACE, stamp
from testing.stub_api import StubApi, failure

_ROOTS = {
    "/apis/resource.k8s.io/v1": ("resourceslices", "resourceclaims", "deviceclasses", "devicetaintrules"),
    "/apis/policy/v1": ("poddisruptionbudgets",),
    "/apis/scheduling.k8s.io/v1": ("priorityclasses",),
    "/apis/storage.k8s.io/v1": ("csinodes", "storageclasses", "csidrivers"),
    "/apis/coordination.k8s.io/v1": ("leases",),
    "/api/v1": (
        *("nodes", "pods", "events", "namespaces", "podtemplates"),
        *("persistentvolumes", "persistentvolumeclaims"),
    ),
}
_ROOT_OF = {kind: root for root, kinds in _ROOTS.items() for kind in kinds}
TEMPLATE = {
    "metadata": {
        "name": "pinfold-placeholder",
        "uid": "template",
        "namespace": OWN_NAMESPACE,
        "labels": {"pinfold.dev/placeholder": "template"},
    },
    "template": {
        "metadata": {"labels": {"app.kubernetes.io/name": "pinfold"}},
        "spec": {"priority": 10**9, "containers": [{"name": "placeholder", "image": "pinfold"}]},
    },
}


def collection_of(kind, item):
    namespace = item["metadata"].get("namespace")
    return f"{_ROOT_OF[kind]}{f'/namespaces/{namespace}' if namespace else ''}/{kind}"


def path_of(kind, item):
    return f"{collection_of(kind, item)}/{item['metadata']['name']}"


def _merged(item, patch):
    if not isinstance(patch, dict):
        return patch
    merged = (item or {}) | {key: _merged((item or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _is_selected(request, item):
    key, _, value = request.query.get("labelSelector", "").partition("=")
    labels = item["metadata"].get("labels") or {}
    if key and (key not in labels or value not in ("", labels[key])):
        return False
    return request.query.get("fieldSelector") != "spec.nodeName=" or "nodeName" not in item["spec"]


def _is_within(collection, asked):
    return collection == asked or ("/namespaces/" not in asked and _kind(collection) == _kind(asked))


def _kind(collection):
    return collection.rpartition("/")[2]


class SceneApi(StubApi):
    def __init__(self, scene):
        super().__init__()
        self.objects.clear()
        self.evictions = []  # The pods' names, without dry runs.
        self._pages = {}
        self.kubelet = {"phase": "Pending"}  # The status that a new hold gets. None if no kubelet answers.
        self.put(path_of("podtemplates", TEMPLATE), TEMPLATE)
        self.put("/apis/scheduling.k8s.io/v1/priorityclasses/high", {"value": 1000})
        self.stage(scene)

    def stage(self, scene):
        """Adds what is new in it."""
        for kind, items in scene.items.items():
            for item in items:
                if (path := path_of(kind, item)) not in self.objects and not item.get("staged"):
                    self.put(path, dict(item))
                    item["staged"] = True

    def change(self, path, patch):
        return self.put(path, _merged(self.objects[path], patch))

    async def _handle(self, request):
        path = request.path
        if path in self.refused or path in self.stalled or self.is_down:
            return await super()._handle(request)
        whole, _, last = path.rpartition("/")
        is_collection = last in _ROOT_OF and path.startswith(f"{_ROOT_OF[last]}/")
        if not (is_collection or last in ("status", "eviction")):
            return await super()._handle(request)
        self.requests.append((request.method, path))
        if is_collection and request.method == "GET":
            return await self._watch(request) if "watch" in request.query else self._list(request)
        body = await request.json()
        if is_collection:
            if "/namespaces/" in path:
                body["metadata"]["namespace"] = whole.rpartition("/")[2]
            if last == "pods" and self.kubelet:
                body["status"] = self.kubelet | {"startTime": stamp(time.time())}
            return self._create(path, body, dry_run=False)
        if whole not in self.objects:
            return failure(404, f"{whole} not found")
        stored = self.objects[whole]
        expected = body["deleteOptions"]["preconditions"] if last == "eviction" else body["metadata"]
        if any(
            expected.get(key) not in (None, stored["metadata"][key]) for key in ("uid", "resourceVersion")
        ):
            return failure(409, "the object has been modified")
        if last == "status":
            return web.json_response(self.change(whole, body))
        if "dryRun" not in request.query:
            self._evict(whole, stored)
        return web.json_response({}, status=201)

    def _evict(self, path, pod):
        self.evictions.append(pod["metadata"]["name"])
        deadline = stamp(time.time() + pod["spec"].get("terminationGracePeriodSeconds", 30))
        told = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
        conditions = [*pod["status"]["conditions"], told]
        self.change(path, {"metadata": {"deletionTimestamp": deadline}, "status": {"conditions": conditions}})

    def _list(self, request):
        if token := request.query.get("continue"):
            version, items = self._pages.pop(token)
        else:
            within = (
                one for path, one in self.objects.items() if _is_within(path.rpartition("/")[0], request.path)
            )
            version, items = str(len(self._history)), [one for one in within if _is_selected(request, one)]
        limit, metadata = int(request.query.get("limit", len(items))), {"resourceVersion": version}
        if items[limit:]:
            metadata["continue"] = token = str(next(self._suffixes))
            self._pages[token] = version, items[limit:]
        return web.json_response({"metadata": metadata, "items": items[:limit]})

    async def _watch(self, request):
        response = web.StreamResponse()
        await response.prepare(request)
        self._watches.append(request.transport)
        for position in itertools.count(int(request.query["resourceVersion"])):
            while position >= len(self._history):
                await self._grown.wait()
            collection, event = self._history[position]
            if _is_within(collection, request.path):
                kind = event["type"] if _is_selected(request, event["object"]) else "DELETED"
                await response.write(json.dumps(event | {"type": kind}).encode() + b"\n")
