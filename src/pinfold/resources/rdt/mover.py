"""Puts containers' threads in their resctrl groups. It blocks, and belongs to one thread."""

import errno
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pinfold.host.cgroupfs import is_unified, under
from pinfold.model.container import Container, Sandbox
from pinfold.resources.rdt.resctrl.client import Resctrl
from pinfold.resources.rdt.rules.resctrl import ROOT_GROUP, ResctrlError


class Threads:
    """A cgroup that has gone has none. A thread of another PID namespace is 0, or is left out."""

    def __init__(self, root: Path) -> None:
        unified = is_unified(root)
        self._root = str(root if unified else root / "cpuset")
        self._file = "cgroup.threads" if unified else "tasks"

    def of_container(self, container: Container) -> set[int]:
        """For a sandboxed one, those of its whole pod."""
        try:
            return self._below(under(self._root, container.cpuset_cgroup))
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


@dataclass(frozen=True, slots=True)
class Placement:
    member: Container | Sandbox  # A sandbox stands for its pause container.
    group: str
    # For the root: out of any group. Otherwise only out of ours, since a runtime has RDT classes too.
    insist: bool = False

    @property
    def pod(self) -> Sandbox:
        return self.member if isinstance(self.member, Sandbox) else self.member.sandbox


class Mover:
    def __init__(self, resctrl: Resctrl, threads: Threads) -> None:
        self._resctrl = resctrl
        self._threads = threads

    def before_start(self, container: Container, group: str) -> None:
        """The process that will become the container's is waiting, and all else inherits from it."""
        threads = self._threads.of_container(container) | ({container.pid} if container.pid else set())
        if not threads:
            raise ResctrlError("the runtime names no process, and the container's cgroup is out of sight")
        self._resctrl.move_threads(group, threads)

    def sweep(
        self, placements: Sequence[Placement], groups: Collection[str], managed: Collection[str]
    ) -> dict[Sandbox, str]:
        """Gives what went wrong, by pod."""
        inside = {name: self._resctrl.threads(name) for name in groups}
        anywhere = {thread for threads in inside.values() for thread in threads}
        strays = {thread for name in managed for thread in inside[name]}
        problems = {}
        # Those in groups first: when they account for every thread there, no other cgroup need be read.
        for placement in sorted(placements, key=lambda one: one.group == ROOT_GROUP):
            unwanted = anywhere if placement.insist else strays
            if placement.group == ROOT_GROUP and not unwanted:
                continue
            threads = self._list(placement.member)
            if threads & unwanted if placement.group == ROOT_GROUP else threads - inside[placement.group]:
                try:
                    self._move(placement)
                except ResctrlError as error:
                    problems[placement.pod] = str(error)
            strays -= threads
            anywhere -= threads
        return problems

    def unmonitor(self, claimants: Sequence[Container]) -> list[tuple[Container, str]]:
        """Takes them out of the root's monitoring groups, and gives those that were in one, with its name.

        A thread there keeps that group's RMID on a claim's CPUs too. Its traffic would be missing from the
        claim's counters, by which the kernel also steers a ceiling under mba_MBps.
        """
        monitors = self._resctrl.monitored_threads(ROOT_GROUP)
        monitored = frozenset().union(*monitors.values())
        found = []
        for container in claimants if monitored else ():
            if threads := monitored & self._threads.of_container(container):
                try:
                    self._resctrl.move_threads(ROOT_GROUP, threads)
                except ResctrlError as error:
                    if error.errno != errno.ESRCH:  # They were listed a moment ago, so they have just ended.
                        raise
                found.append((container, next(name for name in monitors if monitors[name] & threads)))
        return found

    def _move(self, placement: Placement) -> None:
        listing = partial(self._list, placement.member)
        try:
            self._resctrl.move_all_threads(placement.group, listing)
        except ResctrlError as error:
            if error.errno != errno.ESRCH:
                raise
            self._resctrl.move_all_threads(placement.group, listing)  # A thread that was ending is gone now.

    def _list(self, member: Container | Sandbox) -> set[int]:
        if isinstance(member, Sandbox):
            return self._threads.of_sandbox(member)
        return self._threads.of_container(member)
