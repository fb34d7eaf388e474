"""An API server for the controller: it evicts by budgets, its watches lag, and its writes go wrong."""

import asyncio
from collections import defaultdict

import msgspec

from pinfold.kube.client import ApiError
from tests.simulation.api_server import Response, merged
from tests.simulation.process import CURRENT

BUDGETS, CLAIMS, PODS = "poddisruptionbudgets", "resourceclaims", "pods"
_LONGEST_LAG = 6  # Of a watch, and of a write.


class Api:
    """Objects are never changed in place, and no two of a kind have the same name."""

    def __init__(self, world):
        self.objects = defaultdict(dict)  # By kind, then name.
        self.version = 0
        self.heard = 0  # The latest version that the leader has been told of all pods.
        self.written_at = 0.0  # By the leader.
        self._world, self._story = world, world.story
        self._history = defaultdict(list)  # By kind: version, time, and the object before and after.
        self._waiting = defaultdict(list)  # By kind: a future for each watch that has told all.
        self._failed_evictions = []
        self._era = 0  # A watch ends with its era.

    def put(self, kind, item):
        item = merged(item, {"metadata": {"resourceVersion": str(self.version + 1)}})
        old = self.objects[kind].get(name := item["metadata"]["name"])
        self.objects[kind][name] = item
        self._record(kind, old, item)
        return item

    def change(self, kind, name, **patch):
        if (old := self.objects[kind].get(name)) and (new := merged(old, patch)) != old:
            return self.put(kind, new)
        return old

    def remove(self, kind, name):
        if old := self.objects[kind].pop(name, None):
            self._record(kind, old, None)

    def expire_watches(self):
        self._era += 1
        for kind in list(self._waiting):
            self._wake(kind)

    def _record(self, kind, old, new):
        self.version += 1
        self._history[kind].append((self.version, self._story.now, old, new))
        self._wake(kind)
        if kind == PODS:
            self._world.pod_changed(old, new)

    def _wake(self, kind):
        for future in self._waiting.pop(kind, ()):
            if not future.done():
                future.set_result(None)

    async def request(self, method, path, params, data):
        leader, story, params, heard = CURRENT.get(), self._story, params or {}, self.heard
        leader.require_alive()
        await asyncio.sleep(story.latency())
        leader.require_alive()
        namespace, kind, name, part = _locate(path)
        if method == "GET":
            return self._read(namespace, kind, name, params)
        what = f"{method} {kind} {name} {part} {'dry' * ('dryRun' in params)}"
        # An eviction that fails twice may rightly be taken for refused.
        if what not in self._failed_evictions and story.strikes("failed write", 0.05, what):
            self._failed_evictions += [what] * (part == "eviction")
            raise ApiError(story.random.choice((0, 429, 500, 503, 504)), "the server is in trouble")
        self._may_kill(leader, "before", what)
        self.written_at, body = story.now, msgspec.json.decode(data)
        story.note("leader", f"{what} {_gist(body)}")
        if part == "eviction":
            answer = self._evict(name, body, "dryRun" in params, heard)
        else:
            answer = self._write(method, namespace, kind, name, body)
        self._may_kill(leader, "after", what)
        await asyncio.sleep(story.latency() + self._lag("late reply", 0.05, what))
        if story.strikes("lost reply", 0.05, what):
            raise ConnectionResetError("the connection broke")
        return Response(answer)

    def _may_kill(self, leader, moment, what):
        if self._story.strikes(f"leader killed {moment} a write", 0.03, what):
            leader.kill()
            leader.require_alive()

    def _lag(self, fault, chance, what):
        return self._story.strikes(fault, chance, what) and self._story.random.uniform(0, _LONGEST_LAG)

    def _find(self, kind, name, expected=None):
        if not (found := self.objects[kind].get(name)):
            raise ApiError(404, f"{name} not found")
        metadata = found["metadata"]
        if any((expected or {}).get(key) not in (None, metadata[key]) for key in ("uid", "resourceVersion")):
            raise ApiError(409, "the object has been modified")
        return found

    def _read(self, namespace, kind, name, params):
        if name:
            return Response(self._find(kind, name))
        is_all_pods = kind == PODS and not (namespace or "fieldSelector" in params)
        if "watch" in params:
            return Response(lines=self._watch(namespace, kind, params, is_all_pods))
        if is_all_pods:
            self.heard = self.version
        items = [one for one in self.objects[kind].values() if _selects(namespace, params, one)]
        return Response({"metadata": {"resourceVersion": str(self.version)}, "items": items})

    async def _watch(self, namespace, kind, params, is_all_pods):
        history, era, story = self._history[kind], self._era, self._story
        position = sum(version <= int(params["resourceVersion"]) for version, *_ in history)
        while era == self._era:
            if position == len(history):
                self._waiting[kind].append(future := asyncio.Future())
                await future
                continue
            version, time, *both = history[position]
            position += 1
            old, new = (one if one and _selects(namespace, params, one) else None for one in both)
            if old or new:
                if (wait := time + story.latency() + self._lag("late watch", 0.04, kind) - story.now) > 0:
                    await asyncio.sleep(wait)
                if is_all_pods:
                    self.heard = version
                item = new or merged(old, {"metadata": {"resourceVersion": str(version)}})
                yield _line("MODIFIED" if old and new else "ADDED" if new else "DELETED", item)
        yield _line("ERROR", {"code": 410, "message": "too old resource version"})

    def _write(self, method, namespace, kind, name, body):
        if method == "POST":
            if (name := body["metadata"]["name"]) in self.objects[kind]:
                raise ApiError(409, f"{name} exists already")
            body["metadata"] |= {"namespace": namespace, "uid": f"object-{self.version}"}
            return self.put(kind, body | {"status": {"phase": "Pending"}})
        stored = self._find(kind, name, body.get("preconditions") or body.get("metadata"))
        if method == "DELETE":
            self._world.oracle.deleted(stored)
            self.remove(kind, name)  # A hold has no grace period.
            return stored
        if "nodeName" in stored["spec"] and body.get("status", {}).get("nominatedNodeName"):
            raise ApiError(422, "may not be set on pods that are already bound to a node")
        return self.change(kind, name, metadata=body["metadata"], status=body.get("status", {}))

    def _evict(self, name, body, is_dry, heard):
        pod = self._find(PODS, name, body["deleteOptions"]["preconditions"])
        if "deletionTimestamp" in pod["metadata"]:
            return {}
        budget = self.objects[BUDGETS].get(pod["metadata"]["labels"].get("app"))
        if budget and pod["status"]["phase"] == "Running":  # Here a pod is ready once it runs.
            allowed = budget["status"]["disruptionsAllowed"]
            if not allowed or budget["status"]["observedGeneration"] < budget["metadata"]["generation"]:
                self._story.fire("eviction refused", name)
                raise ApiError(429, "it would violate the pod's disruption budget")
            if not is_dry:
                self.change(BUDGETS, budget["metadata"]["name"], status={"disruptionsAllowed": allowed - 1})
        if not is_dry:
            self._world.oracle.evicted(pod, heard)
            told = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
            self.change(PODS, name, status={"conditions": [*pod["status"].get("conditions", ()), told]})
            self._world.delete(name)
        return {}


def _locate(path):
    """The namespace, kind, name and subresource."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    parts = parts[1:] if parts[0] == "namespaces" and parts[2:] else ["", *parts]
    return (*parts, "", "")[:4]


def _selects(namespace, params, item):
    key, _, value = params.get("labelSelector", "").partition("=")
    labels = item["metadata"].get("labels", {})
    return (
        namespace in ("", item["metadata"].get("namespace"))
        and (not key or (key in labels and value in ("", labels[key])))
        and not ("fieldSelector" in params and "nodeName" in item["spec"])  # Only `spec.nodeName=` is asked.
    )


def _gist(body):
    metadata = body.get("metadata", {})
    told = body.get("message") or metadata.get("annotations") or metadata.get("labels") or ""
    return f"{told} {body.get('status', {}).get('nominatedNodeName') or ''}"


def _line(kind, item):
    return msgspec.json.encode({"type": kind, "object": item}) + b"\n"
