"""Runs the tools of a release."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from lab.errors import CommandError, LabError


def run(*argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Return the program's stdout."""
    try:
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, errors="replace")
    except OSError as error:
        raise LabError(f"Cannot run {argv[0]}: {error.strerror}. Install it.") from None
    if done.returncode != 0:
        raise CommandError(list(map(str, argv)), done.returncode, done.stdout + done.stderr)
    return done.stdout
