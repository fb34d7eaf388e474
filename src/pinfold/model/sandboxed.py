"""Runtimes such as gVisor and Kata, which run a whole pod in one process of the host.

A container's own cgroup then holds nothing, so no claim can be enforced on it.
"""

import re

_HANDLERS = re.compile(r"\b(gvisor|runsc|kata)\b")


def is_sandboxed(handler: str, pod_pid: int, container_pid: int) -> bool:
    """A handler can have any name. The pids tell for sure, but only once the container is about to start."""
    return 0 != container_pid == pod_pid or bool(handler and _HANDLERS.search(handler))
