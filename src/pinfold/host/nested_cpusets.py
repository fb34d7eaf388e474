"""Cpusets that a container makes below its own, as a nested Docker, systemd or libvirt does.

Version 1 demands that each be within its parent, so they must move with it. Version 2 bounds them itself.
"""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from pinfold.host.cgroupfs import GONE, read
from pinfold.host.files import Files
from pinfold.host.originals import CgroupOriginals
from pinfold.model.cpuset import CpuSet
from pinfold.model.originals import Note

_NOTE = "cpus"
_ALL = "all"  # Of its parent's.


@dataclass(frozen=True, slots=True)
class _Move:
    directory: str
    now: CpuSet
    to: CpuSet
    asked: str = ""  # What its owner set, to which it returns when there is room again.


def is_behind(directory: str, cpus: CpuSet, files: Files) -> bool:
    """Whether a cpuset below this one, which has `cpus`, could have back some that it gave up."""
    return any(move.now != move.to for move in _moves(directory, cpus, cpus, files))


def move_tree(directory: str, cpus: CpuSet, files: Files) -> None:
    """Widens from the top and then narrows from the bottom. Raises OSError."""
    moves = [move for move in _moves(directory, _cpus(directory), cpus, files) if move.now != move.to]
    if len(moves) > 1:
        for move in moves:
            _set(move, move.now | move.to, files)
    for move in reversed(moves):
        _set(move, move.to, files)


def _moves(directory: str, now: CpuSet, to: CpuSet, files: Files) -> list[_Move]:
    """Parents before their children."""
    moves = [_Move(directory, now, to)]
    for parent in moves:
        with contextlib.suppress(FileNotFoundError):
            for child in _children(parent.directory):
                with contextlib.suppress(FileNotFoundError):
                    if own := _cpus(child):
                        moves.append(_follow(child, own, parent, files))
    return moves


def _follow(directory: str, now: CpuSet, parent: _Move, files: Files) -> _Move:
    note = CgroupOriginals(files, str).read(directory, _NOTE)
    with contextlib.suppress(ValueError):
        if note and str(now) in note.ours:
            wanted = parent.to if note.original == _ALL else CpuSet.parse(note.original)
            return _Move(directory, now, wanted & parent.to or parent.to, note.original)
    if now == parent.now:
        return _Move(directory, now, parent.to, _ALL)
    return _Move(directory, now, now & parent.to or parent.to, str(now))


def _set(move: _Move, cpus: CpuSet, files: Files) -> None:
    if move.asked:
        note = Note(move.asked, tuple(map(str, (move.now, move.now | move.to, move.to))))
        with contextlib.suppress(OSError):  # Leaving claimed CPUs matters more than finding the way back.
            CgroupOriginals(files, str).write(move.directory, _NOTE, note)
    try:
        files.write_value(f"{move.directory}/cpuset.cpus", str(cpus))
    except OSError as error:
        if not move.asked or error.errno not in GONE:  # A child that has just gone holds nothing up.
            raise


def _children(directory: str) -> list[str]:
    if Path(directory).stat().st_nlink == 2:  # Nearly always, and far cheaper than a listing.
        return []
    with os.scandir(directory) as entries:
        return [entry.path for entry in entries if entry.is_dir()]


def _cpus(directory: str) -> CpuSet:
    return CpuSet.parse(read(f"{directory}/cpuset.cpus"))
