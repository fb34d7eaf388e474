"""Stands in for kube-proxy: each TCP port of a Service's address leads to its ready endpoints, in turn.

The addresses are local to the control plane's network, which nodes and pods of both kinds reach.
"""

import contextlib
import http.client
import itertools
import socket
import threading
from collections.abc import Iterator, Sequence
from functools import partial

from lab.api import Api, Object
from lab.control_plane import API_HOST
from lab.errors import LabError
from lab.isolation.enclosure import Enclosure
from lab.node import Node
from lab.relay import relaying

_RETRY_SECONDS = 0.2


class _Router:
    def __init__(self, api: Api, enclosure: Enclosure, nodes: Sequence[Node]) -> None:
        self._api = api
        self._enclosure = enclosure
        self._nodes = nodes
        self._turns = itertools.count()
        self._listeners: dict[str, contextlib.ExitStack] = {}  # by address
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def follow(self) -> None:
        while not self._closed.is_set():
            # The API server may be down for a while.
            with contextlib.suppress(OSError, ValueError, LabError, http.client.HTTPException):
                for event in self._api.watch("/api/v1/services"):
                    if event["type"] != "ERROR":
                        self._route(event["object"], gone=event["type"] == "DELETED")
            self._closed.wait(_RETRY_SECONDS)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            while self._listeners:
                self._listeners.popitem()[1].close()

    def _route(self, service: Object, gone: bool) -> None:
        address = service["spec"].get("clusterIP", "None")
        with self._lock:
            if old := self._listeners.pop(address, None):
                old.close()
            if gone or address in ("None", API_HOST) or self._closed.is_set():
                return
            stack = self._listeners[address] = contextlib.ExitStack()
            for port in service["spec"]["ports"]:
                if port["protocol"] == "TCP":
                    listener = stack.enter_context(self._enclosure.new_socket())
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                    listener.bind((address, port["port"]))
                    listener.listen()
                    connect = partial(self._connect, service["metadata"], port.get("name", ""))
                    stack.enter_context(relaying(listener, connect))

    def _connect(self, service: Object, port_name: str) -> socket.socket:
        # Read for each connection, which are few: the API server keeps its own open.
        slices = self._api.get(
            f"/apis/discovery.k8s.io/v1/namespaces/{service['namespace']}/endpointslices"
            f"?labelSelector=kubernetes.io/service-name={service['name']}"
        )["items"]
        nodes = {node.name: node for node in self._nodes}
        ready = sorted(
            (endpoint["nodeName"], endpoint["addresses"][0], port["port"])
            for one in slices
            for port in one["ports"] or ()
            for endpoint in one["endpoints"] or ()
            if port["name"] == port_name
            and endpoint["conditions"].get("ready", True)
            and endpoint.get("nodeName") in nodes
        )
        if not ready:
            raise LabError(f"The Service {service['name']} has no ready endpoint")
        name, address, port = ready[next(self._turns) % len(ready)]
        return nodes[name].connect(port, address)


@contextlib.contextmanager
def route_services(api: Api, enclosure: Enclosure, nodes: Sequence[Node]) -> Iterator[None]:
    """`nodes` may still grow. The thread that watches ends with the API server."""
    with contextlib.closing(_Router(api, enclosure, nodes)) as router:
        threading.Thread(target=router.follow, daemon=True).start()
        yield
