"""`pinfold-standby`. It is a program of its own, since the libraries of `pinfold` would double its size."""

import argparse
import contextlib
import signal
import socket
import sys
import time
from pathlib import Path

from google.protobuf.message import DecodeError

from pinfold.host.cgroupfs import CGROUP_DIRECTORY, cpuset_root, read
from pinfold.host.mounts import BindMounts
from pinfold.model.cpuset import CpuSet
from pinfold.model.layout import BOOT_ID, CDI_DIRECTORY, LEDGER_FOLDER, NRI_SOCKET
from pinfold.nri.errors import NriError
from pinfold.standby.hooks import StandbyHooks
from pinfold.standby.ledger import read_holdings
from pinfold.standby.link import serve
from pinfold.standby.log import log
from pinfold.standby.relief import Relief
from pinfold.standby.rules.confine import Holdings

# A runtime that restarts creates containers as soon as it listens, with or without its plugins.
_DIAL_SECONDS = 0.005
_DIALS_PER_LOOK = 200
# Each admission holds up container creation, so only a connection that lasted earns a quick retry.
_LASTING_SECONDS = 1.0
_RELIEF_SECONDS = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="pinfold-standby", description="Keep containers off claimed CPUs while no agent answers."
    )
    parser.add_argument("--host-root", metavar="DIR", type=Path, default="/", help="Stands for the host's /.")
    parser.add_argument("--started-file", metavar="FILE", type=Path, help="Made once it is connected.")
    given = parser.parse_args()
    standby = Standby(given.host_root, given.started_file)
    signal.signal(signal.SIGINT, lambda *_: sys.exit())
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda *_: standby.leave())
    standby.run()


class Standby:
    def __init__(self, host_root: Path, started_file: Path | None) -> None:
        self._started_file = started_file
        self._socket, self._cdi, self._cgroups, self._online = (
            host_root / path.lstrip("/")
            for path in (NRI_SOCKET, CDI_DIRECTORY, CGROUP_DIRECTORY, "/sys/devices/system/cpu/online")
        )
        self._boot_id = read(BOOT_ID)
        self._mounts = BindMounts([self._socket.parent, self._cdi])
        self._relief = Relief(self._cdi)

    def run(self) -> None:
        while True:
            with self._dial() as runtime:
                # Now, since newer runtimes synchronize no plugin while the last standby is being stopped.
                self._relief.announce()
                began = time.monotonic()
                try:
                    serve(runtime, StandbyHooks(self._holdings, cpuset_root(self._cgroups)), self._admitted)
                except (NriError, OSError, DecodeError) as error:
                    log("warning", "no NRI connection", cause=str(error))
            time.sleep(max(began + _LASTING_SECONDS - time.monotonic(), 0))

    def leave(self) -> None:
        """Not while claims need us: a kubelet's restart makes our pod unready, and a rollout deletes it."""
        holdings = self._holdings()
        if self._relief.has_come() or not (holdings and holdings.shares):
            sys.exit()
        signal.setitimer(signal.ITIMER_REAL, _RELIEF_SECONDS)

    def _dial(self) -> socket.socket:
        while True:
            for _ in range(_DIALS_PER_LOOK):
                runtime = socket.socket(socket.AF_UNIX)
                with contextlib.suppress(OSError):
                    runtime.connect(str(self._socket))
                    return runtime
                runtime.close()
                time.sleep(_DIAL_SECONDS)
            self._require_mounted(self._socket.parent)

    def _admitted(self) -> None:
        if self._started_file:
            self._started_file.touch()

    def _holdings(self) -> Holdings | None:
        online = CpuSet.parse(read(str(self._online)))
        if (holdings := read_holdings(self._cdi / LEDGER_FOLDER, self._boot_id, online)) is None:
            self._require_mounted(self._cdi)
        return holdings

    def _require_mounted(self, directory: Path) -> None:
        if directory in self._mounts.dead():
            log("error", f"the host's {directory} was removed or replaced; exiting, to mount the new one")
            sys.exit(1)


if __name__ == "__main__":
    main()
