"""One connection to the runtime, on a blocking socket: while the node is idle, nothing runs."""

import socket
import time
from collections.abc import Callable

from pinfold.model.errors import ContainerRefusedError
from pinfold.nri import api_pb2 as api
from pinfold.nri import framing, ttrpc_pb2
from pinfold.nri.errors import Code, HangUpError, NriError
from pinfold.nri.framing import RUNTIME_SERVICE, Channel, Kind
from pinfold.standby.hooks import StandbyHooks
from pinfold.standby.log import log

_REGISTRATION = api.RegisterPluginRequest(plugin_name="pinfold-standby", plugin_idx="99")
_READ_SIZE = 64 << 10
_ADMISSION_SECONDS = 60.0  # An old runtime keeps a connection that it has failed to synchronize.


def serve(runtime: socket.socket, hooks: StandbyHooks, on_admission: Callable[[], None]) -> None:
    """Ends by raising NriError or OSError."""
    call = ttrpc_pb2.Request(
        service=RUNTIME_SERVICE, method="RegisterPlugin", payload=_REGISTRATION.SerializeToString()
    )
    runtime.settimeout(_ADMISSION_SECONDS)
    runtime.sendall(framing.encode(Channel.RUNTIME, 1, Kind.REQUEST, call.SerializeToString()))
    decoder, began = framing.Decoder(), None  # When the first bytes of the next message came.
    while data := runtime.recv(_READ_SIZE):
        began = began or time.monotonic_ns()
        for message in (messages := decoder.feed(data)):
            if message.body is None:
                raise NriError("the node's pods and containers are too large for the runtime to report")
            if message.channel is Channel.PLUGIN:
                request = ttrpc_pb2.Request.FromString(message.body)
                response = _respond(hooks, request).SerializeToString()
                # After a late one an old runtime calls no hook, but keeps the connection as if it would.
                is_late = 0 < request.timeout_nano <= time.monotonic_ns() - began
                if is_late and request.method == "Synchronize":
                    raise NriError("reading the node's containers took longer than the runtime allows")
                runtime.sendall(framing.encode(Channel.PLUGIN, message.stream_id, Kind.RESPONSE, response))
            elif (status := ttrpc_pb2.Response.FromString(message.body).status).code:
                raise NriError(f"the runtime refused the plugin: {status.message}")
        began = None if messages else began
        if hooks.is_synchronized and runtime.gettimeout():
            runtime.settimeout(None)
            on_admission()
    raise HangUpError("the runtime closed the NRI connection")


def _respond(hooks: StandbyHooks, request: ttrpc_pb2.Request) -> ttrpc_pb2.Response:
    try:
        return ttrpc_pb2.Response(payload=hooks.answer(request.method, request.payload))
    except ContainerRefusedError as error:
        return ttrpc_pb2.Response(status=ttrpc_pb2.Status(code=Code.UNKNOWN, message=str(error)))
    except NriError:
        raise
    except Exception as error:  # A fault of the standby must not stop the node's containers.
        log("error", "an NRI hook failed", method=request.method, error=repr(error))
        return ttrpc_pb2.Response()
