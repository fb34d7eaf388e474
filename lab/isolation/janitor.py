"""Removes a lab once its owner is gone: `python -m lab.isolation.janitor FOLDER`.

The owner holds the other end of stdin, so an orderly end, Ctrl-C and `kill -9` all take this one path.
"""

import json
import shutil
import signal
import sys
from pathlib import Path

from lab.errors import LabError
from lab.isolation import cgroups

_RECORD = "cgroups.json"


def record_cgroups(folder: Path, paths: list[Path]) -> None:
    """Note cgroups for removal, before they are made."""
    draft = folder / f"{_RECORD}.new"
    draft.write_text(json.dumps([str(path) for path in paths]))
    draft.rename(folder / _RECORD)


def sweep(folder: Path) -> None:
    """End the lab that `folder` describes, and empty the folder."""
    if (folder / _RECORD).exists():
        cgroups.destroy([Path(path) for path in json.loads((folder / _RECORD).read_text())])
    for entry in folder.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def main() -> None:
    # Whoever ends a whole job sends these to the owner too, and then there is work to do.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    folder = Path(sys.argv[1])
    sys.stdin.read()
    try:
        sweep(folder)
    except LabError as error:
        sys.exit(str(error))
    folder.rmdir()


if __name__ == "__main__":
    main()
