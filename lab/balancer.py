"""Stands in for kube-proxy, for one Service: its address leads to ports of the lab's loopback, in turn."""

import contextlib
import itertools
import socket
import sys
from collections.abc import Iterator, Sequence

from lab.errors import LabError
from lab.isolation.workspace import CHECKOUT
from lab.node import Node
from lab.relay import relay_forever

_READY = "listening"


@contextlib.contextmanager
def route_service(node: Node, address: str, port: int, backends: Sequence[int]) -> Iterator[None]:
    """A native node shares its network with the API server, which then reaches the Service too."""
    if node.kind != "native":
        raise LabError("Only a native node can route a Service")
    node.run(["busybox", "ip", "address", "add", f"{address}/32", "dev", "lo"])
    argv = [sys.executable, "-m", "lab.balancer", address, *map(str, (port, *backends))]
    balancer = node.spawn("balancer", argv, {"PYTHONPATH": str(CHECKOUT)})
    try:
        balancer.wait_ready(lambda: f"{_READY} on {address}" in balancer.log(), timeout=30)
        yield
    finally:
        balancer.kill()
        node.run(["busybox", "ip", "address", "del", f"{address}/32", "dev", "lo"])


def _serve(address: str, port: int, *backends: int) -> None:
    turns = itertools.count()

    def connect() -> socket.socket:
        first = next(turns)
        for turn in range(first, first + len(backends)):
            with contextlib.suppress(ConnectionRefusedError):
                return socket.create_connection(("127.0.0.1", backends[turn % len(backends)]))
        raise LabError("No backend listens")

    with socket.create_server((address, port)) as listener:
        print(f"{_READY} on {address}", flush=True)
        relay_forever(listener, connect)


if __name__ == "__main__":
    _serve(sys.argv[1], *map(int, sys.argv[2:]))
