"""The resctrl client. It blocks, and belongs to one thread.

A group is named as its directory is, the root by ROOT_GROUP, and `monitor` picks a monitoring group in it.
A name that cannot be a group's raises InputError; everything else, ResctrlError.
"""

import errno
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TypeVar

from pinfold.config.rdt import NO_OPTIONS, MountOptions
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.resources.rdt.resctrl.access import ABSENT, ResctrlAccess
from pinfold.resources.rdt.resctrl.files import RESCTRL_PATH, ResctrlDirectory, ResctrlFiles
from pinfold.resources.rdt.resctrl.info import read_info
from pinfold.resources.rdt.resctrl.record import GroupRecord
from pinfold.resources.rdt.rules.resctrl import (
    NOT_GROUPS,
    ROOT_GROUP,
    Counters,
    FeatureState,
    ForeignGroupError,
    Group,
    GroupMode,
    NoReading,
    ResctrlError,
    ResctrlInfo,
    check_group_name,
)
from pinfold.resources.rdt.rules.schemata import BANDWIDTH_NAMES, Schemata, parse_schemata, parse_sizes

_T = TypeVar("_T")
_MAX_PASSES = 10
_OUT_OF_IDS = (errno.ENOSPC, errno.EBUSY)
_MOUNT_REMEDIES: dict[int | None, str] = {
    errno.EBUSY: "it is mounted elsewhere, perhaps in another mount namespace; bind that mount here",
    errno.EINVAL: "leave out the options that this CPU or kernel lacks, as mba_MBps with Sub-NUMA Clustering",
    errno.EPERM: "run as root in a privileged container",
}


class Resctrl:
    def __init__(
        self, files: ResctrlFiles, record: GroupRecord | None = None, lock_timeout: float = 5
    ) -> None:
        """Without a `record` it only reads, which also works on a copy of the files."""
        self._files = files
        self._record = record
        self._access = ResctrlAccess(files, lock_timeout)

    @classmethod
    def under(cls, host_root: Path, record: GroupRecord | None = None) -> "Resctrl":
        return cls(ResctrlDirectory(host_root / RESCTRL_PATH), record)

    def state(self) -> FeatureState:
        """`disabled` is not mounted, or monitoring only."""
        # The root has a `schemata` even where there is nothing to put in it.
        if any(
            self._access.identity(f"info/{name}/num_closids") for name in self._access.directories("info")
        ):
            return FeatureState.ENABLED
        return FeatureState.NO if self._access.identity("") is None else FeatureState.DISABLED

    def mounted(self) -> bool:
        return self._access.identity("info") is not None

    def mount(self, options: MountOptions = NO_OPTIONS) -> bool:
        """False if it was mounted already. That mount keeps its options: a new one would end all groups."""
        self._writable()
        if self.mounted():
            return False
        if self.state() is FeatureState.NO:
            raise ResctrlError(
                f"{self._files.location} does not exist, so this CPU or kernel has no resctrl; "
                "check the kernel's configuration and its rdt= boot option",
                errno.ENOENT,
            )
        try:
            self._files.mount(options)
        except OSError as error:
            remedy = _MOUNT_REMEDIES.get(error.errno, "see the node's kernel log")
            raise ResctrlError(
                f"cannot mount resctrl on {self._files.location} with the options {str(options)!r}: "
                f"{error.strerror}; {remedy}",
                error.errno,
            ) from error
        return True

    def locked(self) -> AbstractContextManager[None]:
        """Hold this around reading, deciding and writing. It nests."""
        return self._access.locked()

    def info(self, groups: list[Group] | None = None) -> ResctrlInfo:
        """`groups` spares a second reading of them."""
        if not self.mounted():
            raise ResctrlError(
                f"resctrl is not mounted on {self._files.location}; "
                "on the node, run: mount -t resctrl resctrl /sys/fs/resctrl",
                errno.ENOENT,
            )
        groups = groups or self.groups()
        highest = self._record.highest_bandwidths() if self._record else {}
        for group in groups:
            for name, value in _highest_bandwidths(group.schemata).items():
                highest[name] = max(value, highest.get(name, 0))
        return read_info(self._access, groups[0].schemata if groups else Schemata(), highest)

    def group_names(self) -> list[str]:
        """Every control group but the root, whoever made it."""
        return [name for name in self._access.directories("") if name not in NOT_GROUPS]

    def groups(self) -> list[Group]:
        """The root first. Empty unless resctrl is mounted."""
        found = []
        for name in (ROOT_GROUP, *self.group_names()):
            try:
                found.append(self.group(name))
            except ResctrlError as error:
                if error.errno not in ABSENT:  # Not every program takes the lock to remove its group.
                    raise
        return found

    def group(self, name: str) -> Group:
        return Group(name, self.schemata(name), self.mode(name), self.cpus(name), self.owns(name))

    def owns(self, group: str, monitor: str | None = None) -> bool:
        path = _path(group, monitor)
        identity = self._access.identity(path)
        return identity is not None and self._record is not None and self._record.made(path, identity)

    def create_group(self, group: str, monitor: str | None = None) -> bool:
        """False if we had made it already. A new control group overlaps the others until it is written."""
        record, path = self._writable(), _removable_path(group, monitor)
        with self.locked():
            if (identity := self._access.identity(path)) is not None:
                if not record.made(path, identity):
                    raise ForeignGroupError(
                        f"the group {path} in {self._files.location} was made by another program; "
                        "choose another name, or remove it with rmdir",
                        errno.EEXIST,
                    )
                record.note(path, identity)
                return False
            record.note(path, None)
            try:
                make = partial(self._files.make_marked_directory, path)
                self._access.command(f"create {path}", make, told=_OUT_OF_IDS)
            except ResctrlError as error:
                record.forget(path)
                if error.errno == errno.ENOSPC:
                    raise self._naming_foreign_groups(error) from error
                raise
            record.note(path, self._access.identity(path))
            if monitor is None:
                self._note_bandwidths(group)
            return True

    def remove_group(self, group: str, monitor: str | None = None) -> bool:
        """False if it was gone. Its threads and CPUs go to its parent; its monitoring groups end with it."""
        record, path = self._writable(), _removable_path(group, monitor)
        with self.locked():
            if (identity := self._access.identity(path)) is not None:
                if not record.made(path, identity):
                    raise ForeignGroupError(
                        f"Pinfold did not make the group {path} in {self._files.location} and leaves it "
                        "alone; if nothing needs it, remove it with rmdir",
                        errno.EPERM,
                    )
                self._access.command(f"remove {path}", lambda: self._files.remove_directory(path), told=())
            record.forget(path)
            return identity is not None

    def schemata(self, group: str) -> Schemata:
        return self._access.required(_file(group, None, "schemata"), _parse_kernel_schemata)

    def write_schemata(self, group: str, schemata: Schemata) -> None:
        """One command: all of it applies or none, except for bandwidths under mba_MBps."""
        self._writable()
        path = _file(group, None, "schemata")
        if not schemata:
            return
        with self.locked():
            self._refuse_pseudo_locking(group)
            if _highest_bandwidths(schemata):
                self._note_bandwidths(group)
            self._access.write(path, str(schemata))

    def sizes(self, group: str) -> Schemata:
        """The bytes that each of the group's masks stands for. Empty where the kernel does not say."""
        return self._access.optional(_file(group, None, "size"), parse_sizes) or Schemata()

    def mode(self, group: str) -> GroupMode:
        return self._optional(group, None, "mode", GroupMode) or GroupMode.SHAREABLE

    def cpus(self, group: str, monitor: str | None = None) -> CpuSet:
        return self._optional(group, monitor, "cpus_list", CpuSet.parse) or NO_CPUS

    def write_cpus(self, group: str, cpus: CpuSet, monitor: str | None = None) -> None:
        """Replaces the set. A control group's monitoring groups lose their CPUs."""
        self._writable()
        self._access.write(_file(group, monitor, "cpus_list"), f"{cpus}\n")

    def threads(self, group: str, monitor: str | None = None) -> frozenset[int]:
        return self._access.required(_file(group, monitor, "tasks"), _thread_ids)

    def monitored_threads(self, group: str) -> dict[str, frozenset[int]]:
        """Those of each monitoring group in it."""
        found = {}
        directory = _file(group, None, "mon_groups")
        # Not by `threads`: another program's name need not be one that we would give, and it may end now.
        for name in self._access.directories(directory):
            if threads := self._access.optional(f"{directory}/{name}/tasks", _thread_ids):
                found[name] = threads
        return found

    def move_threads(self, group: str, threads: Iterable[int], monitor: str | None = None) -> frozenset[int]:
        """Gives those that moved. Some may have ended, but if none is found that is an error, ESRCH."""
        wanted = frozenset(threads)
        moved = self._move(_file(group, monitor, "tasks"), wanted)
        if wanted and not moved:
            raise _unseen(wanted)
        return moved

    def move_all_threads(
        self, group: str, list_threads: Callable[[], Iterable[int]], monitor: str | None = None
    ) -> int:
        """Lists and moves until none is left outside, since threads are born meanwhile. Gives the count."""
        path, count = _file(group, monitor, "tasks"), 0
        missed: frozenset[int] = frozenset()
        for _ in range(_MAX_PASSES):
            # Listed first, so that one born inside the group in between is not taken for a stray.
            outside = frozenset(list_threads()) - self.threads(group, monitor)
            if not outside:
                return count
            if outside <= missed:
                raise _unseen(outside)
            moved = self._move(path, outside)
            count, missed = count + len(moved), outside - moved
        raise ResctrlError(
            f"new threads still appeared outside {path} after {_MAX_PASSES} passes; "
            "try again, or recreate the pod so that it starts in the group",
            errno.EAGAIN,
        )

    def closid(self, group: str) -> int | None:
        """None unless the kernel says, which mainline does only when mounted with `debug`."""
        for name in ("closid", "ctrl_hw_id"):
            if (closid := self._optional(group, None, name, int)) is not None:
                return closid
        return 0 if group == ROOT_GROUP else None

    def counters(self, group: str, monitor: str | None = None) -> Counters:
        """Empty without monitoring. A control group's include its monitoring groups'."""
        data = _file(group, monitor, "mon_data")
        self._require(group, monitor)
        events = self._access.optional("info/L3_MON/mon_features", str.split) or []
        return {
            domain: {
                event: reading
                for event in events
                if (reading := self._access.optional(f"{data}/{name}/{event}", _reading)) is not None
            }
            for domain, name in self._access.numbered(data, "mon_L3_").items()
        }

    def _optional(self, group: str, monitor: str | None, name: str, parse: Callable[[str], _T]) -> _T | None:
        """A file that older kernels lack. A missing group must not pass for such a kernel."""
        value = self._access.optional(_file(group, monitor, name), parse)
        if value is None:
            self._require(group, monitor)
        return value

    def _require(self, group: str, monitor: str | None) -> None:
        if self._access.identity(path := _path(group, monitor)) is None:
            raise ResctrlError(
                f"there is no group {path!r} in {self._files.location}; create it first", errno.ENOENT
            )

    def _move(self, path: str, threads: frozenset[int]) -> frozenset[int]:
        self._writable()
        # A cgroup lists a thread of another PID namespace as 0, which here would move the agent itself.
        if invisible := frozenset(thread for thread in threads if thread <= 0):
            raise _unseen(invisible)
        moved = set()
        with self.locked():
            for thread in sorted(threads):  # One each: a list stops at the first that has ended.
                try:
                    self._access.write(path, f"{thread}\n")
                except ResctrlError as error:
                    if error.errno != errno.ESRCH:
                        raise
                else:
                    moved.add(thread)
        return frozenset(moved)

    def _note_bandwidths(self, group: str) -> None:
        """Once every group is capped, nothing in resctrl shows the maximum."""
        self._writable().note_bandwidths(_highest_bandwidths(self.schemata(group)))

    def _refuse_pseudo_locking(self, group: str) -> None:
        if (mode := self.mode(group)).pseudo_locking:
            raise ForeignGroupError(
                f"the group {group} is in another program's mode {mode}; use a different group", errno.EPERM
            )

    def _naming_foreign_groups(self, error: ResctrlError) -> ResctrlError:
        foreign = [name for name in self.group_names() if not self.owns(name)]
        suffix = f" (other programs made: {', '.join(foreign)[:400]})" if foreign else ""
        return ResctrlError(f"{error}{suffix}", error.errno, error.status)

    def _writable(self) -> GroupRecord:
        if self._record is None:
            raise ResctrlError(
                f"{self._files.location} was opened for reading; changes need a record of groups", errno.EROFS
            )
        return self._record


def _path(group: str, monitor: str | None) -> str:
    if group != ROOT_GROUP:
        check_group_name(group)
    if monitor is None:
        return group
    check_group_name(monitor)
    return f"{group}/mon_groups/{monitor}".lstrip("/")


def _removable_path(group: str, monitor: str | None) -> str:
    if monitor is None:
        check_group_name(group)
    return _path(group, monitor)


def _file(group: str, monitor: str | None, name: str) -> str:
    return f"{_path(group, monitor)}/{name}".lstrip("/")


def _parse_kernel_schemata(text: str) -> Schemata:
    # A group that is being set up for pseudo-locking has no values yet.
    return Schemata() if ":uninitialized" in text else parse_schemata(text, skip_unknown=True)


def _highest_bandwidths(schemata: Schemata) -> dict[str, int]:
    return {name: max(line.values()) for name in BANDWIDTH_NAMES if (line := schemata.line(name))}


def _thread_ids(text: str) -> frozenset[int]:
    return frozenset(map(int, text.split()))


def _reading(text: str) -> int | NoReading:
    if text.isascii() and text.isdecimal():
        return int(text)
    return next((reason for reason in NoReading if reason == text), NoReading.ERROR)


def _unseen(threads: frozenset[int]) -> ResctrlError:
    return ResctrlError(
        f"resctrl finds none of {len(threads)} thread(s), such as {min(threads)}: they have ended, or are in "
        "a PID namespace that the agent cannot see; run it with hostPID",
        errno.ESRCH,
    )
