"""The ways to run the same pod."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.drivers import Driver, drivers

HOST_CPU = min(os.sched_getaffinity(0))
ALONE, STATIC, QUIET = "Alone", "Static policy", "Quiet"
_QUIET_CLASS = "dra.cpu-quiet"


@dataclass(frozen=True)
class Column:
    name: str
    driver: Driver | None = None
    device_class: str = "dra.cpu"
    is_static: bool = False
    is_crowded: bool = True

    @property
    def is_pinned(self) -> bool:
        return self.is_static or self.driver is not None

    @property
    def is_quiet(self) -> bool:
        return self.device_class == _QUIET_CLASS


def columns(peer: Path | None) -> list[Column]:
    def with_flags(driver: Driver, *flags: str) -> Driver:
        return replace(driver, program=(*driver.program, *flags))

    pinfold, *others = (with_flags(one, f"--reserved-cpus={HOST_CPU}") for one in drivers(peer))
    quiet = Column(QUIET, with_flags(pinfold, "--quiet-cpus"), _QUIET_CLASS)
    return [
        replace(quiet, name=ALONE, is_crowded=False),  # The best that this machine can do.
        Column("Unpinned"),
        Column(STATIC, is_static=True),
        *(Column("dra-driver-cpu", other) for other in others),
        Column("Pinned", pinfold),
        quiet,
    ]
