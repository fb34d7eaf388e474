"""All that a lab has on the host: one folder, which is also the lock, and with root one cgroup."""

import contextlib
import fcntl
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError, UnfitHostError
from lab.isolation import cgroups, janitor
from lab.progress import say

CHECKOUT = Path(__file__).resolve().parents[2]
# Other users can neither use nor sweep root's folder.
FOLDER = Path("/var/tmp/pinfold-lab" + (f"-{os.geteuid()}" if os.geteuid() else ""))
CGROUP_NAME = "pinfold-lab"
_CAP_NET_ADMIN, _CAP_SYS_ADMIN = 12, 21


@dataclass(frozen=True)
class Workspace:
    folder: Path
    cgroup: cgroups.Cgroup
    # Then the cgroup is in no hierarchy, and enclosures have a user namespace.
    rootless: bool


def helper(module: str) -> list[str]:
    """The command for one of this package's programs. Run it in CHECKOUT."""
    return [sys.executable, "-E", "-S", "-m", f"lab.isolation.{module}"]


def check_host() -> None:
    """Raise UnfitHostError unless a native lab can run here."""
    if sys.platform != "linux":
        raise UnfitHostError("The lab runs real containers, so it needs Linux. Use a Linux virtual machine.")
    if os.geteuid() != 0:
        raise UnfitHostError(
            "A native node needs root, to make namespaces and cgroups. Run it again with sudo."
        )
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    capable = all(int(status["CapEff"], 16) >> bit & 1 for bit in (_CAP_NET_ADMIN, _CAP_SYS_ADMIN))
    if not capable or not all(os.access(path, os.W_OK) for path in _parent_cgroup().paths):
        raise UnfitHostError(
            "A native node needs CAP_SYS_ADMIN, CAP_NET_ADMIN and writable cgroups. "
            "Run it on the host, or in a privileged container."
        )


def is_privileged() -> bool:
    try:
        check_host()
    except UnfitHostError:
        return False
    return True


def _parent_cgroup() -> cgroups.Cgroup:
    own = Path("/proc/self")
    return cgroups.find_parent((own / "mountinfo").read_text(), (own / "cgroup").read_text())


@contextlib.contextmanager
def open_workspace() -> Iterator[Workspace]:
    """Wait for any other lab to end. On leaving, everything in the cgroup is killed."""
    lock = _lock(FOLDER)
    try:
        if any(FOLDER.iterdir()):
            say("Removing what an earlier lab left")
            janitor.sweep(FOLDER)
        # The janitor inherits the lock, so the next lab starts only when this one is wholly gone.
        cleaner = subprocess.Popen(
            [*helper("janitor"), FOLDER],
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[lock],
            start_new_session=True,
        )
    finally:
        os.close(lock)
    with cleaner:
        (FOLDER / "owner").write_text(str(os.getpid()))
        rootless = not is_privileged()
        cgroup = cgroups.Cgroup(()) if rootless else _parent_cgroup().child(CGROUP_NAME)
        janitor.record_cgroups(FOLDER, cgroup.paths)
        cgroups.destroy(cgroup.paths)  # left by a lab whose folder was deleted
        cgroup.create()
        cgroup.delegate()
        try:
            yield Workspace(FOLDER, cgroup, rootless)
        finally:
            # Not left to Popen, which does not wait after Ctrl-C.
            cleaner.communicate()
    if cleaner.returncode != 0:
        raise LabError(f"The lab was not removed completely. The next one tries again; see {FOLDER}.")


def _lock(folder: Path) -> int:
    while True:
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
            folder.mkdir(mode=0o711, exist_ok=True, parents=True)
            fd = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY)
            stack.callback(os.close, fd)
            # Anyone can make a folder here, and we act on what is in it.
            if os.fstat(fd).st_uid != os.geteuid():
                raise LabError(f"{folder} belongs to another user. Remove it.")
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _announce_wait(folder)
                fcntl.flock(fd, fcntl.LOCK_EX)
            # The last holder removes the folder, and a lock on a removed one excludes nobody.
            if os.path.samestat(os.fstat(fd), folder.stat()):
                stack.pop_all()
                return fd


def _announce_wait(folder: Path) -> None:
    try:
        owner = (folder / "owner").read_text()
    except FileNotFoundError:
        owner = "unknown"
    if owner == str(os.getpid()):
        raise LabError("This process already runs a lab, and a machine has room for one.")
    say(f"Another lab is running (process {owner}). Waiting for it to end")
