"""The threads of containers, on cgroup v1 and v2."""

import os
from pathlib import Path

from pinfold.host.cgroupfs import is_unified, under
from pinfold.model.container import Container, Sandbox


class Threads:
    """A cgroup that has gone has none. A thread of another PID namespace is 0, or is left out."""

    def __init__(self, root: Path) -> None:
        unified = is_unified(root)
        self._root = str(root if unified else root / "cpuset")
        self._file = "cgroup.threads" if unified else "tasks"

    def of_container(self, container: Container) -> set[int]:
        try:
            return self._below(under(self._root, container.cgroups_path))
        except FileNotFoundError:
            return set()

    def of_sandbox(self, sandbox: Sandbox) -> set[int]:
        """Those of the pause container, which no hook announces."""
        try:
            pod = Path(under(self._root, sandbox.cgroup_parent))
            own = [child for child in pod.iterdir() if sandbox.id and sandbox.id in child.name]
        except OSError:
            return set()
        return {thread for child in own for thread in self._below(str(child))}

    def _below(self, top: str) -> set[int]:
        threads: set[int] = set()
        pending = [top]  # A container may make cgroups of its own, to any depth.
        while pending:
            directory = pending.pop()
            try:
                threads.update(map(int, Path(directory, self._file).read_bytes().split()))
                with os.scandir(directory) as entries:
                    pending += (entry.path for entry in entries if entry.is_dir(follow_symlinks=False))
            except OSError:
                continue
        return threads
