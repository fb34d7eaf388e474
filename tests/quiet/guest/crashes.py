"""Quiets the last core and releases it, with a SIGKILL before each write in turn. Prints what stayed changed.

It runs the resource's own rounds against the real kernel, with a journal of its own.
"""

import itertools
import json
import os
import signal
from pathlib import Path

from settings import settings

from pinfold.config.programs import AgentConfig, CpuConfig
from pinfold.core.state import NodeState
from pinfold.host.files import Files
from pinfold.host.topology import read_machine
from pinfold.model.claim import ClaimRef
from pinfold.model.cpuset import CpuSet
from pinfold.model.tuning import Tuning
from pinfold.resources.cpu.rules.grant import CpuGrant, Share
from pinfold.resources.cpu.rules.offer import offer
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.quiet.host import QuietHost
from pinfold.resources.quiet.journal import Journal
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.resources.quiet.rules.plan import plan_writes

LEDGER = Path("/run/crashes")
MACHINE = read_machine(Path("/"))
CORE = MACHINE.cores[MACHINE.cpus[-1].core]
LATENCY = Path(f"/sys/devices/system/cpu/cpu{CORE.lowest}/power/pm_qos_resume_latency_us")


def desired(*shares):
    grants = {"uid": CpuGrant(ClaimRef("default", "db", "uid"), shares)} if shares else {}
    state = CpuState(offer=offer(MACHINE, CpuConfig(reserved=CpuSet.of([0]))), grants=grants)
    return Desired(NodeState("n", MACHINE).having(state))


QUIET, RELEASED = desired(Share(CORE, "", tuning=Tuning(quiet=True, max_wake_latency=0))), desired()


def live(files, *states):
    journal = Journal(LEDGER, "boot", files)
    assert journal.recover() is None
    host = QuietHost(AgentConfig("n"), files, journal)
    for state in states:
        observed = host.observe(state, None)
        assert not (failures := host.apply(observed, plan_writes(state, observed), state.online).failures), (
            failures
        )


def dying_at(last):
    files, count = Files(), itertools.count(1)

    def counted(call):
        def write(*arguments):
            if next(count) == last:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments)

        return write

    for name in ("_write", "_rename", "_unlink", "_mkdir", "_rmdir", "_setaffinity"):
        setattr(files, name, counted(getattr(files, name)))
    return files


def main():
    before, changed = settings() | {"latency": LATENCY.read_text()}, {}
    for write in range(1, 1000):
        if not (child := os.fork()):
            live(dying_at(write), QUIET, RELEASED)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        # The next agent finds the claim still there, or gone.
        live(Files(), *[QUIET][: write % 2], RELEASED)
        after = settings() | {"latency": LATENCY.read_text()}
        changed |= {
            f"{name}, at write {write}": now for name, now in after.items() if before.get(name, now) != now
        }
        if status != -signal.SIGKILL or changed:
            break
    print(json.dumps({"writes": write, "status": status, "changed": changed, "left": os.listdir(LEDGER)}))  # noqa: PTH208


if __name__ == "__main__":
    main()
