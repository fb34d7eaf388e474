"""However a lab ends, the host is as it was."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from lab.isolation.workspace import CGROUP_NAME, CHECKOUT, FOLDER, open_workspace
from lab.waiting import wait_for

pytestmark = pytest.mark.usefixtures("fit_host")

WITH_A_POD = """
import sys
from lab.cluster import start_cluster
from lab.images import BUSYBOX
from lab.waiting import wait_for

with start_cluster() as cluster:
    overrides = '{"spec": {"hostNetwork": true}}'
    cluster.kubectl("run", "p", "--image", BUSYBOX, "--overrides", overrides, "sleep", "600")
    wait_for("the pod", lambda: "Running" in cluster.kubectl("get", "pods"))
    print("up", flush=True)
    sys.stdin.read()
"""
WITH_A_PROCESS = """
import sys
from lab.isolation.enclosure import open_enclosure
from lab.isolation.workspace import open_workspace
from lab.programs.catalog import packaged_programs

with open_workspace() as space, open_enclosure("box", space, packaged_programs(), space.folder) as box:
    box.spawn("sleeper", ["sleep", "600"])
    print("up", flush=True)
    sys.stdin.read()
"""
ROOTLESS = f"""
from lab.isolation import workspace
workspace.is_privileged = lambda: False
{WITH_A_PROCESS}
"""
TEMPTING_PATHS = [
    "/etc/cni",
    "/etc/containerd",
    "/etc/kubernetes",
    "/opt/containerd",
    "/run/containerd",
    "/run/nri",
    "/usr/libexec/kubernetes",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/kubelet",
    "/var/log/pods",
    "~/.kube",
]
SYSCTLS = ["kernel/panic", "kernel/panic_on_oops", "vm/overcommit_memory", "kernel/hostname"]


def host_state():
    return {
        "paths": [path for path in TEMPTING_PATHS if Path(path).expanduser().exists()],
        "sysctls": [Path("/proc/sys", name).read_text() for name in SYSCTLS],
        "mounts": Path("/proc/self/mountinfo").read_text(),
        "interfaces": sorted(Path("/sys/class/net").iterdir()),
    }


def identity(pid):
    """A live process's parent and start time, which a reused pid would not share."""
    with contextlib.suppress(OSError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        if fields[0] != "Z":
            return int(fields[1]), fields[19]
    return None, None


class Owner:
    """A process that runs a lab."""

    def __init__(self, script):
        self.process = subprocess.Popen(
            [sys.executable, "-c", script],
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # A shell's `&` would have it ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def wait_up(self, cgroups=True):
        """Wait for the lab, and note what it is made of."""
        assert self.process.stdout.readline() == "up\n", self.process.stderr.read()
        table = {int(path.name): identity(path.name) for path in Path("/proc").glob("[0-9]*")}
        family = [self.process.pid]
        for member in family:
            family.extend(pid for pid, (parent, _) in table.items() if parent == member)
        self.family = {pid: table[pid][1] for pid in family}
        found = (Path(path) for path, _, _ in os.walk("/sys/fs/cgroup") if Path(path).name == CGROUP_NAME)
        self.files = {path: path.stat().st_ino for path in found}
        assert bool(self.files) == cgroups
        # Held open so that the next lab's folder cannot get the same inode.
        self.folder = os.open(FOLDER, os.O_RDONLY)
        self.files[FOLDER] = os.fstat(self.folder).st_ino

    def processes_left(self):
        return [pid for pid, started in self.family.items() if identity(pid)[1] == started]

    def files_left(self):
        return [path for path, inode in self.files.items() if path.exists() and path.stat().st_ino == inode]

    def janitor(self):
        (pid,) = (pid for pid in self.family if "janitor" in Path(f"/proc/{pid}/cmdline").read_text())
        return pid


@pytest.fixture
def start():
    owners = []

    def start(script):
        owners.append(Owner(script))
        return owners[-1]

    yield start
    for owner in owners:
        with owner.process:
            owner.process.kill()
        if hasattr(owner, "folder"):
            os.close(owner.folder)


@pytest.mark.parametrize("sig", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "kill-9"])
def test_a_signal_to_the_whole_job_leaves_nothing(start, sig):
    before = host_state()
    owner = start(WITH_A_POD)
    owner.wait_up()
    assert host_state() == before
    os.killpg(owner.process.pid, sig)
    owner.process.wait(60)
    if sig == signal.SIGKILL:
        wait_for("the lab's processes to end", lambda: not owner.processes_left())
    assert (owner.processes_left(), owner.files_left()) == ([], [])
    assert host_state() == before


def test_a_killed_lab_without_cgroups_leaves_nothing(start):
    owner = start(ROOTLESS)
    owner.wait_up(cgroups=False)
    owner.process.kill()
    wait_for("the lab's processes to end", lambda: not owner.processes_left())
    assert owner.files_left() == []


def test_the_next_lab_sweeps_up_after_a_killed_janitor(start):
    owner = start(WITH_A_PROCESS)
    owner.wait_up()
    cgroups = set(owner.files) - {FOLDER}
    os.kill(owner.janitor(), signal.SIGKILL)
    owner.process.kill()
    wait_for("the lab's processes to end by themselves", lambda: not owner.processes_left())
    with open_workspace() as workspace:
        assert not (workspace.folder / "sleeper.log").exists()
        assert not cgroups & set(owner.files_left())
    assert owner.files_left() == []


def test_a_second_lab_waits_for_the_first(start):
    first = start(WITH_A_PROCESS)
    first.wait_up()
    second = start(WITH_A_PROCESS)
    assert f"Another lab is running (process {first.process.pid})" in second.process.stderr.readline()
    assert len(first.processes_left()) == len(first.family)
    first.process.stdin.close()
    second.wait_up()
    assert first.process.wait(60) == 0
    assert (first.processes_left(), first.files_left()) == ([], [])
