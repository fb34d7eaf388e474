"""The webhooks' connections. Anyone may open one, so together they get only so much memory."""

import contextlib
import socket
from collections import Counter
from typing import Any

BUDGET = 128 << 20
_IDLE_BYTES = 384 << 10  # Mostly the buffer for TLS.
_COPIES = 3  # Of a byte: as it came, in the body, and decoded.
_VALUE_BYTES = 250  # For a JSON value, decoded and copied once.
_OVERHEAD_BYTES = 4 << 10  # More than the headers of a call and the records of TLS add to its body.


class Listener(socket.socket):
    """Over the budget, the address that holds most loses its largest connection, or else its oldest.

    A limit that turned newcomers away would let a few silent callers lock the API server out.
    """

    def __init__(self, host: str, port: int) -> None:
        is_dual = not host and socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if is_dual or ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, dualstack_ipv6=is_dual)
        super().__init__(fileno=bound.detach())
        self.connections: dict[int, Connection] = {}  # By descriptor, oldest first.
        self._held = 0

    def accept(self) -> tuple[socket.socket, Any]:
        plain, address = super().accept()
        connection = Connection(self, plain.detach(), address[0])
        self.connections[connection.fileno()] = connection
        self.charge(connection, _IDLE_BYTES)
        return connection, address

    def charge(self, connection: "Connection", size: int) -> None:
        if not connection.is_counted:
            return
        connection.held += size
        self._held += size
        while self._held > BUDGET:
            by_address = Counter[str]()
            for one in self.connections.values():
                by_address[one.address] += one.held
            victim = max(self.connections.values(), key=lambda one: (by_address[one.address], one.held))
            self.forget(victim)
            with contextlib.suppress(OSError):
                victim.shutdown(socket.SHUT_RDWR)  # The event loop then closes it, and cancels its review.

    def forget(self, connection: "Connection") -> None:
        if connection.is_counted:
            del self.connections[connection.fileno()]
            self._held -= connection.held


class Connection(socket.socket):
    """Counts below TLS, where a handshake or a call that waits behind another shows too."""

    def __init__(self, listener: Listener, descriptor: int, address: str) -> None:
        super().__init__(fileno=descriptor)
        self.address = address
        self.held = 0
        self._listener = listener

    @property
    def is_counted(self) -> bool:
        return self._listener.connections.get(self.fileno()) is self

    def recv_into(self, *arguments: Any, **options: Any) -> int:
        if not self.is_counted:
            return 0
        size = super().recv_into(*arguments, **options)
        self._listener.charge(self, size * _COPIES)
        return size

    def decoding(self, values: int) -> None:
        self._listener.charge(self, values * _VALUE_BYTES)

    def answered(self, size: int, values: int) -> None:
        freed = (size + size // 100 + _OVERHEAD_BYTES) * _COPIES + values * _VALUE_BYTES
        self._listener.charge(self, -min(freed, self.held - _IDLE_BYTES))

    def close(self) -> None:
        self._listener.forget(self)
        super().close()
