"""The kernel's announcements that a CPU or memory has come or gone."""

import fcntl
import os
import socket

from pinfold.model.sources import UnwatchableError

_NETLINK_KOBJECT_UEVENT, _FROM_KERNEL = 15, 1
_NS_GET_USERNS = 0xB701
_FIRST_USER_NAMESPACE = 0xEFFFFFFD  # Its inode number is fixed.
_DEVICES = (b"/devices/system/cpu/", b"/devices/system/memory/", b"/devices/system/node/")


def listen() -> socket.socket:
    """Raises OSError or UnwatchableError."""
    if _owner_of_network() != _FIRST_USER_NAMESPACE:  # Elsewhere the socket would open, and stay silent.
        raise UnwatchableError("the kernel sends no uevents into this user namespace")
    listener = socket.socket(
        socket.AF_NETLINK, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK, _NETLINK_KOBJECT_UEVENT
    )
    try:
        listener.bind((0, _FROM_KERNEL))
    except OSError:
        listener.close()
        raise
    return listener


def is_hotplug(listener: socket.socket) -> bool:
    """Takes one message, which begins with `action@device`."""
    try:
        return listener.recv(256).partition(b"@")[2].startswith(_DEVICES)
    except BlockingIOError:
        return False
    except OSError:  # Messages were lost.
        return True


def _owner_of_network() -> int:
    with open("/proc/self/ns/net", "rb", buffering=0) as network:  # noqa: PTH123
        owner = fcntl.ioctl(network, _NS_GET_USERNS)
    try:
        return os.fstat(owner).st_ino
    finally:
        os.close(owner)
