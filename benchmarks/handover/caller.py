"""Runs on the node, and asks for one claim to be prepared again and again. It prints a line for each call.

Like the kubelet it keeps one channel, waits 45 s for an answer, and does not wait for a driver that is away.
Its arguments are the claim's namespace, UID and name.
"""

import json
import sys
import time

import grpc

from testing.wire import Fields, encode

_SOCKET = "unix:/var/lib/kubelet/plugins/dra.cpu/dra.sock"
_METHOD = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources"
_PATIENCE_SECONDS, _LIFE_SECONDS = 45, 900
_REST_SECONDS = 0.01  # Without it, the calls would take a CPU from the upgrade.


def call(prepare: grpc.UnaryUnaryMultiCallable, request: bytes) -> str:
    """Gives the error, if there is one."""
    try:
        result = Fields(prepare(request, timeout=_PATIENCE_SECONDS)).child(1, 2)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return result.text(2) or ("" if result.has(1) else "no device was prepared")


def main() -> None:
    request, end = encode({1: dict(enumerate(sys.argv[1:], 1))}), time.monotonic() + _LIFE_SECONDS
    with grpc.insecure_channel(_SOCKET, [("grpc.enable_http_proxy", 0)]) as channel:
        prepare = channel.unary_unary(_METHOD)
        while (began := time.monotonic()) < end:
            error = call(prepare, request)
            print(json.dumps({"seconds": time.monotonic() - began, "error": error}), flush=True)
            time.sleep(_REST_SECONDS)


if __name__ == "__main__":
    main()
