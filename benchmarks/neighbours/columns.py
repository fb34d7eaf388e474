"""The ways to run the same pod."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

from benchmarks.drivers import Driver, drivers

HOST_CPU = min(os.sched_getaffinity(0))
ALONE, STATIC, PINNED, QUIET = "Alone", "Static policy", "Pinned", "Quiet"
_PEER, _QUIET_CLASS = "dra-driver-cpu", "dra.cpu-quiet"


@dataclass(frozen=True)
class Column:
    name: str
    driver: Driver | None = None
    device_class: str = "dra.cpu"
    is_static: bool = False
    is_crowded: bool = True
    has_best_effort_hogs: bool = False
    lends: bool = False
    picks_cpu: bool = False  # Its claim keeps off the host's CPU by a selector, and not by a reservation.

    @property
    def is_pinned(self) -> bool:
        return self.is_static or self.driver is not None

    @property
    def is_quiet(self) -> bool:
        return self.device_class == _QUIET_CLASS


def columns(peer: Path | None) -> list[Column]:
    def with_flags(driver: Driver, *flags: str) -> Driver:
        return replace(driver, program=(*driver.program, *flags))

    ours, *others = drivers(peer)
    pinfold = with_flags(ours, f"--reserved-cpus={HOST_CPU}")
    quiet = Column(QUIET, with_flags(pinfold, "--quiet-cpus"), _QUIET_CLASS)
    return [
        replace(quiet, name=ALONE, is_crowded=False),  # The best that this machine can do.
        Column("Unpinned"),
        Column(STATIC, is_static=True),
        # It keeps the hogs off reserved CPUs too, and on two CPUs they would then stay with the pod.
        *(Column(_PEER, with_flags(one, "--cpu-device-mode=individual"), picks_cpu=True) for one in others),
        Column(PINNED, pinfold),
        quiet,
    ]
