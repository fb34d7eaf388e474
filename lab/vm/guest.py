"""Serves the host's requests inside a virtual node. It needs only the standard library.

Requests and answers are lines of JSON. A connection serves any number of requests, until one of
`spawn` or `connect` takes it over.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

PORT = 7000
Message = dict[str, Any]

ENV = {
    "PATH": "/opt/lab/bin:/usr/sbin:/usr/bin",
    "LANG": "C.UTF-8",
    # The virtual CPUs share a few real ones, which Go's idle threads would spend on spinning.
    "GOMAXPROCS": "2",
}
_services: dict[int, subprocess.Popen[bytes]] = {}


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _run(argv: list[str], stdin: str, timeout: float) -> Message:
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            argv, env=ENV, stdin=pipe, stdout=pipe, stderr=pipe, errors="replace", start_new_session=True
        )
    except OSError as error:
        return {"code": 127, "out": "", "err": f"Cannot run {argv[0]}: {error}"}
    with process:
        try:
            out, err = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            return {"code": None}
    return {"code": process.returncode, "out": out, "err": err}


def _read(path: str) -> Message:
    return {"text": Path(path).read_text(errors="replace")}


def _write(path: str, text: str) -> Message:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return {}


def _signal(pid: int, number: int) -> Message:
    if process := _services.get(pid):
        process.send_signal(number)
    return {}


def _kill(pid: int, number: int) -> Message:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)
    return {}


def _spawn(host: socket.socket, argv: list[str], env: dict[str, str]) -> None:
    """Send the pid, then the output as it comes, and the exit code after all that the program wrote."""
    process = subprocess.Popen(
        argv,
        env=ENV | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    assert process.stdout is not None
    output, ended = process.stdout.fileno(), _readable_at_end(process)
    _services[process.pid] = process
    with process:
        host.sendall(encode({"pid": process.pid}))
        watched = [output, ended]
        while watched:
            ready = select.select(watched, [], [])[0]
            if output in ready:
                # One read takes all that a pipe holds.
                if data := os.read(output, 1 << 20):
                    host.sendall(encode({"output": data.decode("latin-1")}))
                else:
                    watched.remove(output)
            if ended in ready:
                watched.remove(ended)
                os.close(ended)
                del _services[process.pid]
                host.sendall(encode({"code": process.wait()}))


def _readable_at_end(process: subprocess.Popen[bytes]) -> int:
    # conda-forge's Python has no pidfd_open.
    read_end, write_end = os.pipe()

    def wait() -> None:
        process.wait()
        os.close(write_end)

    threading.Thread(target=wait).start()
    return read_end


def _connect(host: socket.socket, address: str, port: int) -> None:
    with socket.socket() as server:
        server.connect((address, port))
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        host.sendall(encode({}))
        upstream = threading.Thread(target=_copy, args=(host, server))
        upstream.start()
        _copy(server, host)
        upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


_CALLS: dict[str, Callable[..., Message]] = {
    "run": _run,
    "read": _read,
    "write": _write,
    "signal": _signal,
    "kill": _kill,
}
_STREAMS: dict[str, Callable[..., None]] = {"spawn": _spawn, "connect": _connect}


def _serve(host: socket.socket) -> None:
    with contextlib.suppress(OSError), host, host.makefile("rb") as lines:
        host.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for line in lines:
            arguments = json.loads(line)
            verb = arguments.pop("verb")
            try:
                if verb in _STREAMS:
                    _STREAMS[verb](host, **arguments)
                    return
                answer = _CALLS[verb](**arguments)
            except OSError as error:
                answer = {"errno": error.errno, "error": error.strerror}
            host.sendall(encode(answer))


def main() -> None:
    with socket.create_server(("", PORT)) as listener:
        while True:
            threading.Thread(target=_serve, args=(listener.accept()[0],), daemon=True).start()


if __name__ == "__main__":
    main()
