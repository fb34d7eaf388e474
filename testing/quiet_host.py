"""A host of plain files for quiet CPUs, under the names that the kernel gives them.

Every write is taken as it comes. Kernel threads and the shelter are left to `tests/quiet/`.
"""

from dataclasses import replace

from pinfold.config.programs import AgentConfig
from pinfold.config.quiet import QuietConfig
from pinfold.host.files import Files
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.model.tuning import Tuning
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.quiet.host import QuietHost
from pinfold.resources.quiet.journal import Journal
from pinfold.resources.quiet.rules.answers import QuietRules
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.resources.quiet.rules.state import QuietState
from testing.machines import regular_machine
from testing.values import node_state

MACHINE = regular_machine(nodes=2, cores=4, threads=1)  # NUMA nodes 0-3 and 4-7.
CGROUPS = "sys/fs/cgroup"
WORKQUEUES = "sys/devices/virtual/workqueue/cpumask"
DEFAULT = "proc/irq/default_smp_affinity"
SYSTEM = f"{CGROUPS}/system.slice/cpuset.cpus"
PAUSE = f"{CGROUPS}/kubepods/burstable/pod1/pause/cpuset.cpus"
PAUSE_THREADS = PAUSE.replace("cpuset.cpus", "cgroup.threads")
CONTAINER = "kubepods/burstable/pod1/main"


def irq(number):
    return f"proc/irq/{number}/smp_affinity_list"


FILES = {
    WORKQUEUES: "ff",
    DEFAULT: "ff",
    "proc/sys/kernel/watchdog_cpumask": "0-7",
    "proc/cmdline": "ro quiet",
    irq(24): "0-7",
    irq(25): "6",
    irq(26): "1",
    "sys/devices/system/cpu/possible": "0-7",
    f"{CGROUPS}/cgroup.controllers": "cpuset cpu",
    f"{CGROUPS}/cgroup.subtree_control": "cpuset cpu",
    f"{CGROUPS}/cgroup.procs": "",
    f"{CGROUPS}/kubepods/cpuset.cpus": "",
    f"{CGROUPS}/{CONTAINER}/cpuset.cpus": "",
    f"{CGROUPS}/user.slice/cpuset.cpus": "4-7",
    SYSTEM: "",
    PAUSE: "",
    PAUSE_THREADS: "4242",
    **{f"sys/devices/system/cpu/cpu{cpu}/power/pm_qos_resume_latency_us": "0" for cpu in range(8)},
}


def grant(name, cpus, **tuning):
    return CpuGrant(
        ClaimRef("default", name, name), (Share(CpuSet.parse(cpus), "", tuning=Tuning(**tuning)),)
    )


def write_files(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


class PaperHost:
    def __init__(self, root, machine=MACHINE, files=FILES):
        self.root, self.machine, self.exempt = root, machine, ()
        write_files(root, files)

    def __getitem__(self, name):
        return (self.root / name).read_text().strip()

    def __setitem__(self, name, text):
        write_files(self.root, {name: text})

    def everything(self):
        names = (str(path.relative_to(self.root)) for path in self.root.rglob("*") if path.is_file())
        return {name: self[name] for name in names if not name.endswith(".pinfold-tmp")}

    def round(self, *grants, files=None, **changes):
        """Of a new agent, so that only the journal carries over. Gives each tuned claim's verdict."""
        files = files or Files()
        node = node_state(grants, self.machine, reserved=CpuSet.of([0])).having(QuietState())
        node = replace(node, **changes)
        journal = Journal(self.root / "ledger", "boot", files)
        assert journal.recover() is None
        config = AgentConfig("n", host_root=self.root, quiet=QuietConfig(exempt=self.exempt))
        host, desired, rules = QuietHost(config, files, journal), Desired(node), QuietRules()
        observed = host.observe(desired, {CONTAINER})
        if writes := rules.plan(node, observed).writes:
            observed = host.apply(observed, writes, desired.online)
        self.writes, self.review = writes, rules.review(node, node, observed)
        return CpuState.of(self.review.node).tuned
