"""An API server in memory, with selectors, versions, and watches that lag, break and expire."""

import asyncio
import itertools
from functools import reduce

import msgspec

from pinfold.kube.client import ApiError
from tests.simulation.process import CURRENT

SERVER = "memory://api"
NODE = "n"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
CLAIMS = "/apis/resource.k8s.io/v1/resourceclaims"
PATCHES = "/apis/pinfold.dev/v1alpha1/resourceslicepatches"
_GROW_WITH_CLUSTER = ("nodes", "pods", "resourceclaims", "resourceslices")
_COLLECTIONS = (*_GROW_WITH_CLUSTER, "events", "configmaps", "deviceclasses", "resourceslicepatches")


class Session:
    """Stands for that of pinfold.http."""

    def __init__(self, server, *_):
        self._server = server

    async def request(self, method, path, *, params, data, **_):
        return await self._server.request(method, path, params, data)

    def close(self):
        pass


class Response:
    """A successful one. The server raises its failures."""

    status = 200

    def __init__(self, body=None, lines=None):
        self._body, self._lines = msgspec.json.encode(body), lines

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        if self._lines:
            await self._lines.aclose()

    async def read(self):
        return self._body

    async def chunk(self):
        return await anext(self._lines, b"")


class ApiServer:
    def __init__(self, story, minor):
        self.is_down = False
        self.failed_at = -1.0
        self.keeps_taints = minor >= 36
        self._story = story
        self._version = {"major": "1", "minor": str(minor)}
        self._objects = {}  # By collection, then name. There is one namespace.
        self._history = []  # Collection, and the object before and after. Version n is entry n - 1.
        self._oldest = 0  # The version that a watch can still start from.
        self._era = 0  # A watch ends with its era.
        self._waiting = {}  # By collection: a future for each watch that has told all.
        self._uids = itertools.count()
        self.put("/api/v1/nodes", {"metadata": {"name": NODE}, "spec": {}})

    def items(self, collection):
        return self._objects.setdefault(collection, {})

    def put(self, collection, item):
        name = item["metadata"]["name"]
        old = self.items(collection).get(name)
        uid = old["metadata"]["uid"] if old else f"object-{next(self._uids)}"
        metadata = {"uid": uid, **item["metadata"], "resourceVersion": str(len(self._history) + 1)}
        new = self.items(collection)[name] = item | {"metadata": metadata}
        self._record(collection, old, new)
        return new

    def remove(self, collection, name):
        self._record(collection, old := self.items(collection).pop(name), None)
        return old

    def is_followed(self, collection):
        """Whether some watch has told every change."""
        return any(not future.done() for future in self._waiting.get(collection, ()))

    def expire_watches(self):
        self._record("", None, None)
        self._oldest = len(self._history)
        self.end_watches()

    def end_watches(self):
        self._era += 1
        for collection in list(self._waiting):
            self._wake(collection)

    def _record(self, collection, old, new):
        self._history.append((collection, old, new))
        self._wake(collection)

    def _wake(self, collection):
        for future in self._waiting.pop(collection, ()):
            if not future.done():
                future.set_result(None)

    async def request(self, method, path, params, data):
        process, story, params = CURRENT.get(), self._story, params or {}
        process.require_alive()
        await asyncio.sleep(story.latency())
        process.require_alive()
        if self.is_down:
            self.failed_at = story.now
            story.fire("API outage", f"{method} {path}")
            raise ConnectionRefusedError("the API server is away")
        if method == "GET":
            response = self._read(path, params)
        elif "dryRun" in params:
            response = Response(self._admitted(msgspec.json.decode(data)))
        else:
            body = msgspec.json.decode(data)
            what = f"{method} {path}" + (f" {body['reason']}: {body['message']}" if "reason" in body else "")
            response = Response(process.write("API write", what, lambda: self._write(method, path, body)))
        await asyncio.sleep(story.latency())
        if story.strikes("lost API reply", 0.04, f"{method} {path}"):
            self.failed_at = story.now
            raise ConnectionResetError("the connection broke")
        return response

    def _read(self, path, params):
        if path == "/version":
            return Response(self._version)
        collection, name = _locate(path)
        if name:
            return Response(self._find(collection, name))
        selectors = f"{params.get('fieldSelector', '')},{params.get('labelSelector', '')},"
        if collection.endswith(_GROW_WITH_CLUSTER) and f"={NODE}," not in selectors:
            self._story.fail(5, f"the agent reads the {collection} of every node")
        if collection == PATCHES and f"={NODE}," not in selectors and selectors.count("=,") < 2:
            self._story.fail(5, "the agent reads the patches of every node")
        if "watch" in params:
            return Response(lines=self._watch(collection, params))
        version, objects = (
            int(params.get("resourceVersion", len(self._history))),
            dict(self.items(collection)),
        )
        for changed, old, new in reversed(self._history[version:]):
            if changed == collection:
                objects[(old or new)["metadata"]["name"]] = old
        items = [item for item in objects.values() if item and _selects(params, item)]
        return Response({"metadata": {"resourceVersion": str(version)}, "items": items})

    def _find(self, collection, name):
        if name not in self.items(collection):
            raise ApiError(404, f"{collection}/{name} not found")
        return self.items(collection)[name]

    def _write(self, method, path, body):
        collection, name = _locate(path)
        if method == "POST":
            if body["metadata"]["name"] in self.items(collection):
                raise ApiError(409, "it exists already")
            return self.put(collection, self._admitted(body))
        stored = self._find(collection, name)
        expected = body.get("preconditions") or body.get("metadata") or {}
        if any(
            expected[key] != stored["metadata"][key] for key in expected.keys() & {"uid", "resourceVersion"}
        ):
            raise ApiError(409, "the object has been modified")
        if method == "DELETE":
            return self.remove(collection, name)
        if collection == SLICES and body == stored:
            self._story.fail(5, f"the agent writes slice {name} as it is")
        return self.put(collection, self._admitted(body) if method == "PUT" else merged(stored, body))

    def _admitted(self, item):
        for device in () if self.keeps_taints else item.get("spec", {}).get("devices", ()):
            device.pop("taints", None)
        return item

    async def _watch(self, collection, params):
        position, era = int(params["resourceVersion"]), self._era
        if position < self._oldest:
            self._story.fire("watch expired", collection)
            yield _line("ERROR", {"code": 410, "message": "too old resource version"})
            return
        while era == self._era:
            if position == len(self._history):
                self._waiting.setdefault(collection, []).append(future := asyncio.Future())
                await future
                continue
            changed, *versions = self._history[position]
            position += 1
            if changed != collection:
                continue
            old, new = (item if item and _selects(params, item) else None for item in versions)
            if old or new:
                await asyncio.sleep(self._story.latency() + self._story.strikes("slow watch", 0.1))
                item = new or merged(old, {"metadata": {"resourceVersion": str(position)}})
                yield _line("MODIFIED" if old and new else "ADDED" if new else "DELETED", item)


def merged(target, patch):
    if not isinstance(patch, dict) or not isinstance(target, dict):
        return patch
    both = target | {key: merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in both.items() if value is not None}


def _line(kind, item):
    return msgspec.json.encode({"type": kind, "object": item}) + b"\n"


def _locate(path):
    head, namespaced, tail = path.removesuffix("/status").partition("/namespaces/")
    path = f"{head}/{tail.partition('/')[2]}" if namespaced else head
    collection, _, name = path.rpartition("/")
    return (path, "") if name in _COLLECTIONS else (collection, name)


def _selects(params, item):
    def terms(kind):
        return (term.split("=") for term in params.get(kind, "").split(",") if term)

    labels = item["metadata"].get("labels", {})
    return all(labels.get(key) == value for key, value in terms("labelSelector")) and all(
        (reduce(lambda at, key: at.get(key) or {}, field.split("."), item) or "") == value
        for field, value in terms("fieldSelector")
    )
