"""The journal of originals. Each note is kept where it lasts just as long as the value that it is about."""

import contextlib
import errno
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from pinfold.host.files import MAX_RECORD_BYTES, Files, read_record
from pinfold.host.records import VERSION, Header, decode_current
from pinfold.model.originals import Note, Value, note_for, original_of

_Key = TypeVar("_Key")


class CgroupOriginals(Generic[Value]):
    """For a cgroup's values. A note is an attribute of the cgroup: the original, then ours, as words."""

    def __init__(self, files: Files, parse: Callable[[str], Value], *, ours: tuple[Value, ...] = ()) -> None:
        """`parse` raises ValueError. Give `ours` if we only ever write those: the notes leave them out."""
        self._files = files
        self._parse = parse
        self._ours = ours

    def original(self, directory: str, name: str, present: Value) -> Value:
        return original_of(self.read(directory, name), present)

    @contextlib.contextmanager
    def changing(self, directory: str, name: str, present: Value, wanted: Value) -> Iterator[None]:
        """Write `wanted` inside. Raises OSError before that if the way back cannot be noted."""
        if before := note_for(self.read(directory, name), present, wanted):
            self.write(directory, name, before)
        yield
        # Or the owner's later choice of `present` would pass for ours.
        if before and not self._ours:
            self.write(directory, name, Note(before.original, (wanted,)))

    def read(self, directory: str, name: str) -> Note[Value] | None:
        """A damaged note counts as none."""
        try:
            original, *ours = map(self._parse, (self._files.read_note(directory, name) or "").split())
        except ValueError:
            return None
        return Note(original, self._ours or tuple(ours))

    def write(self, directory: str, name: str, note: Note[Value]) -> None:
        words = (note.original,) if self._ours else (note.original, *note.ours)
        self._files.write_note(directory, name, " ".join(map(str, words)))


class _Record(Header, Generic[_Key, Value]):
    loans: list[tuple[_Key, Note[Value]]]


class LedgerOriginals(Generic[_Key, Value]):
    """For values that last until a reboot. One file has all notes, which a plan renews before its writes."""

    def __init__(self, path: Path, boot_id: str, files: Files, key: type[_Key], value: type[Value]) -> None:
        self.path = path
        self.notes: Mapping[_Key, Note[Value]] = {}  # As they are stored.
        self._boot_id = boot_id
        self._files = files
        self._kind = _Record[key, value]  # type: ignore[valid-type]

    def recover(self) -> None:
        """Raises InputError or OSError."""
        with contextlib.suppress(FileNotFoundError):
            record = decode_current(read_record(self.path), self._boot_id, self._kind)
            self.notes = dict(record.loans) if record else {}

    def store(self, notes: Mapping[_Key, Note[Value]]) -> None:
        """Raises OSError, and then the planned writes must wait."""
        if notes == self.notes:
            return
        if notes:
            record = _Record(VERSION, self._boot_id, list(notes.items()))
            if len(content := msgspec.json.encode(record)) > MAX_RECORD_BYTES:
                raise OSError(errno.EFBIG, "the next agent could not read so many notes")
            self._files.make_directory(self.path.parent, 0o700)
            self._files.replace(self.path, content)
        else:
            self._files.remove(self.path)
        self.notes = notes
