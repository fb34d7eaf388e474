"""Debian's promtool, which tests the alerts, downloaded on first use."""

from pathlib import Path

from lab.programs import debian
from lab.programs.cache import cached
from lab.programs.catalog import architecture

_SUITE = "trixie"


def promtool() -> Path:
    def fill(folder: Path) -> None:
        debian.extract(debian.find_mirror(), _SUITE, architecture(), {"promtool": ("promtool",)}, folder)

    return cached(f"promtool-{architecture()}-{_SUITE}", fill) / "promtool"
