"""The writes that bring the host to what is wanted, each with its way back.

Nothing is undone on an event. A setting that no grant needs any more is simply wanted at its original.
"""

from collections.abc import Iterator

from pinfold.model.cpuset import CpuSet
from pinfold.model.originals import Note
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.resources.quiet.rules.settings import (
    BANS,
    NO_SHELTER,
    Change,
    Kind,
    Observed,
    Remember,
    Write,
    agree,
    ancestors,
    cpus_of,
    is_ancestor,
)
from pinfold.resources.quiet.rules.wanted import Wanted

_TURN = {kind: turn for turn, kind in enumerate(Kind)}
_HEIRS = (Kind.IRQ, Kind.THREAD)
# An earlier value of ours can turn up later: in irqbalance's answer, or on a new interrupt or thread.
_HISTORY = 8


def plan_writes(desired: Desired, observed: Observed) -> list[Write]:
    wanted_of, online = Wanted(desired, observed).value, desired.online
    # What could not be read keeps its note. What is gone loses it.
    notes = {setting: note for setting, note in observed.notes.items() if setting in observed.failures}
    heirlooms = {kind: dict(_heirlooms(desired, note)) for kind, note in ancestors(observed.notes).items()}
    undoing, changes = [], []
    for setting, present in observed.values.items():
        kind, note = setting.kind, observed.notes.get(setting)
        if note is None and kind in heirlooms:
            note = heirlooms[kind].get(present)
        original = _original(kind, note, present, online)
        if (wanted := wanted_of(setting, original)) != original:
            has_history = kind in BANS or is_ancestor(setting)
            history = note.ours if note and has_history and note.original == original else ()
            after = notes[setting] = _note(original, *history, wanted)
            if not agree(kind, present, wanted, online):
                notes[setting] = _note(original, *history, present, wanted)
                changes.append(Change(setting, wanted, after))
            continue
        # While the default is ours all its heirs have a note, so that a new one is known by having none.
        rest = Note(original, (original,)) if kind in _HEIRS and desired.quiet else None
        if kind in BANS and note:  # A ban of ours may be on its way, whatever is shown.
            undoing.append(Change(setting, original, None if present == original else note, is_undoing=True))
        elif present != original:
            undoing.append(Change(setting, original, rest, is_undoing=True))
        else:
            note = rest
        if note:
            notes[setting] = note
    if not (undoing or changes) and notes == observed.notes:
        return []
    undoing.sort(key=_turn, reverse=True)
    changes.sort(key=_turn)
    return [Remember(notes), *undoing, *changes]


def _turn(change: Change) -> tuple[int, str]:
    return _TURN[change.setting.kind], change.setting.name


def _note(original: str, *ours: str) -> Note[str]:
    return Note(original, ours if len(ours) == 1 else tuple(dict.fromkeys(reversed(ours)))[:_HISTORY][::-1])


def _original(kind: Kind, note: Note[str] | None, present: str, online: CpuSet) -> str:
    """What the setting would be without us. Any value but ours is its owner's new choice."""
    if kind is Kind.SHELTER:
        return NO_SHELTER
    if note is None:
        return present
    if kind in (Kind.MIN_FREQUENCY, Kind.MAX_FREQUENCY):
        # The kernel shows the limit in force, which heat lowers. Restoring that would cap the CPU for good.
        is_ours = int(present) <= max(map(int, note.ours))
    else:
        is_ours = present in note.ours or any(agree(kind, present, ours, online) for ours in note.ours)
    return note.original if is_ours else present


def _heirlooms(desired: Desired, default: Note[str]) -> Iterator[tuple[str, Note[str]]]:
    """Notes for new heirs, by their mask: each got our default, or the part of it on its NUMA node."""
    for ours in default.ours:
        for within in (*desired.numa_nodes, desired.online, cpus_of(default.original)):
            if got := str(cpus_of(ours) & within):
                yield got, Note(str(cpus_of(default.original) & within), (got,))
