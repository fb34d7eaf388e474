"""The lab's own cgroups, on v1, hybrid and v2 hosts."""

import contextlib
import os
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lab.errors import LabError, UnfitHostError

MOUNT = Path("/sys/fs/cgroup")
_NEEDED = frozenset({"cpu", "cpuset", "memory", "pids"})


@dataclass(frozen=True)
class Branch:
    """A cgroup in one hierarchy."""

    mount: Path
    path: Path
    version: int


@dataclass(frozen=True)
class Cgroup:
    """One cgroup in every hierarchy of the host."""

    branches: tuple[Branch, ...]

    @property
    def paths(self) -> list[Path]:
        return [branch.path for branch in self.branches]

    @property
    def entrances(self) -> list[Path]:
        """The files to which a single-threaded process writes 0 to join."""
        # Moving one thread spares v1 a machine-wide lock.
        return [b.path / ("tasks" if b.version == 1 else "cgroup.procs") for b in self.branches]

    def child(self, name: str) -> "Cgroup":
        return Cgroup(tuple(replace(branch, path=branch.path / name) for branch in self.branches))

    def without_hybrid(self) -> "Cgroup":
        """In the hierarchies of v1 alone, if the host has any."""
        return Cgroup(tuple(branch for branch in self.branches if branch.version == 1) or self.branches)

    def create(self) -> None:
        for branch in self.branches:
            branch.path.mkdir()
            # A v1 cpuset starts empty and takes no process until it is filled.
            if branch.version == 1 and (branch.path / "cpuset.cpus").exists():
                for name in ("cpuset.cpus", "cpuset.mems"):
                    (branch.path / name).write_text((branch.path.parent / name).read_text())

    def add(self, pid: int) -> None:
        for path in self.paths:
            (path / "cgroup.procs").write_text(str(pid))

    def delegate(self) -> None:
        """Pass v2's controllers on to the children. The cgroup must hold no process itself."""
        for branch in self.branches:
            if branch.version == 2 and (names := _words(branch.path / "cgroup.controllers")):
                (branch.path / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in names))


def find_parent(mountinfo: str, membership: str, top: Path = MOUNT) -> Cgroup:
    """Where the lab's cgroup belongs, given the text of /proc/self/mountinfo and /proc/self/cgroup."""
    # Keyed by one controller's name, or by "" for v2.
    rows = (line.split(":", 2) for line in membership.splitlines())
    own = {names.split(",")[0]: Path(path) for _, names, path in rows}
    branches: dict[Path, Branch] = {}
    controllers: set[str] = set()
    for line in mountinfo.splitlines():
        fields = line.split(" ")
        root, mount, fstype, options = Path(fields[3]), Path(fields[4]), fields[-3], fields[-1].split(",")
        if fstype not in ("cgroup", "cgroup2") or top not in (mount, mount.parent):
            continue
        path = own[""] if fstype == "cgroup2" else next(own[name] for name in options if name in own)
        inside = mount / path.relative_to(root) if path.is_relative_to(root) else mount
        branches[mount] = Branch(mount, inside, 2 if fstype == "cgroup2" else 1)
        controllers.update(options)
    if top in branches:
        return Cgroup((_delegating_ancestor(branches[top]),))
    if missing := _NEEDED - controllers:
        raise UnfitHostError(
            f"The lab needs the cgroup controllers {', '.join(sorted(missing))}. Mount them under {top}."
        )
    return Cgroup(tuple(branches.values()))


def _delegating_ancestor(own: Branch) -> Branch:
    # On v2 a cgroup with processes, such as ours, cannot pass controllers on. Only the true root can.
    for path in (own.path, *own.path.parents):
        if path.is_relative_to(own.mount) and _NEEDED.issubset(_words(path / "cgroup.subtree_control")):
            return replace(own, path=path)
    raise UnfitHostError(
        f"No cgroup above this process passes on all of {', '.join(sorted(_NEEDED))}. With systemd, put "
        "`systemd-run --scope -p Delegate=yes` before the command. Otherwise run: "
        f"echo {' '.join(f'+{name}' for name in sorted(_NEEDED))} > {own.mount}/cgroup.subtree_control"
    )


def destroy(trees: Sequence[Path], timeout: float = 30) -> None:
    """Kill what runs in these cgroups and below, and remove them."""
    deadline = time.monotonic() + timeout
    while left := [Path(path) for tree in trees for path, _, _ in os.walk(tree, topdown=False)]:
        if time.monotonic() > deadline:
            raise LabError(f"Cannot remove the cgroup {left[0]}: something in it does not end")
        for path in left:
            # Busy or already gone: the next round sees which.
            with contextlib.suppress(OSError):
                _kill_members(path)
                path.rmdir()
        time.sleep(0.02)


def _kill_members(path: Path) -> None:
    for pid in map(int, _words(path / "cgroup.procs")):
        # 0 stands for a process outside our pid namespace, and to kill() it means our own group.
        if pid > 0:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    # On v1 a frozen process does not die, and runc freezes a container while it updates it.
    if (freezer := path / "freezer.state").exists():
        freezer.write_text("THAWED")


def _words(file: Path) -> list[str]:
    return file.read_text().split()
