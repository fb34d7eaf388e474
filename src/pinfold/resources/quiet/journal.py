"""The originals of the host's settings. They last as long as the boot."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from pinfold.host.files import Files
from pinfold.host.originals import LedgerOriginals
from pinfold.model.errors import InputError
from pinfold.model.originals import Note
from pinfold.resources.quiet.rules.settings import MASKS, Kind, Notes, Setting, cpus_of

JOURNAL_FILE = "host-originals"


class _Group(NamedTuple):
    """Settings with the same note. One by one, a large machine's interrupts would outgrow a record."""

    kind: Kind
    names: tuple[str, ...]


class Journal:
    def __init__(self, ledger_directory: Path, boot_id: str, files: Files) -> None:
        self._file = LedgerOriginals(ledger_directory / JOURNAL_FILE, boot_id, files, _Group, str)
        self.notes: Notes = {}

    def recover(self) -> str | None:
        """Gives what was wrong with the file, if anything."""
        try:
            self._file.recover()
            for (kind, _), note in self._file.notes.items():
                _check(kind, note)
        except (InputError, OSError) as error:
            return (
                f"cannot read {self._file.path} ({error}); what quiet CPUs have changed on the host "
                "stays so until a reboot"
            )
        self.notes = {
            Setting(kind, name): note for (kind, names), note in self._file.notes.items() for name in names
        }
        return None

    def store(self, notes: Notes) -> None:
        """Raises OSError."""
        if notes == self.notes:
            return
        names = defaultdict(list)
        for setting, note in notes.items():
            names[setting.kind, note].append(setting.name)
        self._file.store({_Group(kind, tuple(own)): note for (kind, note), own in names.items()})
        self.notes = dict(notes)


def _check(kind: Kind, note: Note[str]) -> None:
    """The plan computes with these values."""
    for value in (note.original, *note.ours):
        if kind in MASKS:
            cpus_of(value)
        elif kind in (Kind.MIN_FREQUENCY, Kind.MAX_FREQUENCY, Kind.BANNED_IRQS):
            numbers = value.split() if kind is Kind.BANNED_IRQS else [value]
            if not (note.ours and all(number.isdecimal() for number in numbers)):
                raise InputError(f"{value[:40]!r} is no value of {kind}")
