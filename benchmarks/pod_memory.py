"""What one of Pinfold's pods takes of its node's memory."""

import re

from lab.node import Node


def field(text: str, name: str) -> int:
    """Of a process's status or smaps."""
    return int(re.search(rf"^{name}:\s*(\d+)", text, re.MULTILINE)[1])


def whole_pod(node: Node, pid: int) -> list[int]:
    """The shim of this container's process, and the shim's children: that process and the pause container."""
    shim = field(node.read(f"/proc/{pid}/status"), "PPid")
    return [shim, *map(int, node.run(["pgrep", "-P", str(shim)]).split())]


def mebibytes(node: Node, pids: list[int], *fields: str, file: str = "smaps_rollup") -> float:
    texts = [node.read(f"/proc/{pid}/{file}") for pid in pids]
    return sum(field(text, name) for text in texts for name in fields) / 1024
