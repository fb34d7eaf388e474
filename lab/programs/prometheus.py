"""Debian's Prometheus and promtool, which test the dashboard and the alerts, downloaded on first use."""

from pathlib import Path

from lab.programs import debian
from lab.programs.cache import cached
from lab.programs.catalog import architecture

_SUITE = "trixie"


def prometheus() -> Path:
    return _from_debian("prometheus")


def promtool() -> Path:
    return _from_debian("promtool")


def _from_debian(program: str) -> Path:
    def fill(folder: Path) -> None:
        debian.extract(debian.find_mirror(), _SUITE, architecture(), {program: (program,)}, folder)

    return cached(f"{program}-{architecture()}-{_SUITE}", fill) / program
