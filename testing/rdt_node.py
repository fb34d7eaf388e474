"""Passes over the resctrl double, with claims booked as the agent books them."""

import itertools
from dataclasses import replace

from pinfold.config.rdt import Budget
from pinfold.host.files import Files
from pinfold.model.claim import AllocationResult, Claim, ClaimRef, OpaqueConfig
from pinfold.model.cpuset import CpuSet
from pinfold.resources.rdt.host import RdtHost
from pinfold.resources.rdt.hwdrc.firmware import Hwdrc
from pinfold.resources.rdt.hwdrc.switch import HwdrcSwitch
from pinfold.resources.rdt.loans import LoanFile
from pinfold.resources.rdt.rules.allocate import CpuPart, grant_cache
from pinfold.resources.rdt.rules.observed import Desired, held_cpus
from pinfold.resources.rdt.rules.offer import device_name
from pinfold.resources.rdt.rules.rc_conf import RcConf, read_rc_conf
from pinfold.resources.rdt.rules.report import report_of
from pinfold.resources.rdt.rules.writes import plan_pass
from testing.resctrl_mailbox import FakeMsrs, write_cpuinfo
from testing.resctrl_memory import client_of, in_memory


def conf_of(text):
    reading = read_rc_conf({"rc.conf": text.encode()})
    assert not reading.problems, reading.problems
    return replace(reading.conf, source="the ConfigMap")


def cache_claim(name, ways_by_l3, bandwidth=None):
    results = tuple(
        AllocationResult(f"cache-{l3}", "n", device_name(l3), name, {"ways": str(ways), "slots": "1"})
        for l3, ways in ways_by_l3.items()
    )
    parameters = {"apiVersion": "v1alpha1", "cacheConfig": {"maxBandwidth": bandwidth}}
    return Claim(ClaimRef("default", name, name), results, (OpaqueConfig(parameters),))


class RdtNode:
    def __init__(self, machine, directory, ways=0, groups=0, *, hwdrc=False, mount=None, **kernel):
        self.machine = self._boot(machine, directory, **kernel)
        self.msrs = FakeMsrs(self.machine)
        self.budget = Budget(ways, groups)
        self.shared_bandwidth = None
        self.conf = RcConf()
        self.grants, self.cpus = {}, {}
        self._directory, self._hwdrc, self._mount = write_cpuinfo(directory), hwdrc, mount
        self._names = (f"claim-{n}" for n in itertools.count())
        self.restart()

    def restart(self):
        loans = LoanFile(self._directory, "boot", Files())
        assert loans.recover() is None
        hwdrc = HwdrcSwitch(Hwdrc(self._directory, self.msrs, 0), lambda: self.machine, allowed=self._hwdrc)
        self.host = RdtHost(self._new_client(), loans, hwdrc, self._mount)

    def _boot(self, machine, directory, **settings):
        self.kernel, _ = in_memory(machine, directory, **settings)
        return self.kernel.machine

    def _new_client(self):
        self.kernel.locked = False
        return client_of(self.kernel, self._directory)

    def settle(self):
        holds = held_cpus(self.grants.values(), self.cpus, self.machine)
        reading = self.host.observe(Desired(self.budget, holds, self.shared_bandwidth), self.conf)
        self.writes = plan_pass(reading)
        self.report = report_of(self.host.apply(self.writes) if self.writes else reading)
        return self.report

    def configure(self, text):
        """Gives the notices."""
        self.conf = conf_of(text)
        return "\n".join(notice.message for notice in self.settle().notices)

    def book(self, ways_by_l3, bandwidth=None):
        """With one free CPU under each L3."""
        name = next(self._names)
        part = CpuPart(name, {f"cpu-{l3}": frozenset({l3}) for l3 in ways_by_l3})
        claim = cache_claim(name, ways_by_l3, bandwidth)
        self.grants[name] = grant_cache(self.report.capacity, "n", self.grants.values(), claim, [part])
        self.cpus[name] = CpuSet.union(CpuSet.parse(str(self.free_cpus(l3).lowest)) for l3 in ways_by_l3)
        return name

    def free_cpus(self, l3):
        return self.machine.l3s[l3] - CpuSet.union(self.cpus.values())

    def release(self, name):
        del self.grants[name], self.cpus[name]

    def value(self, group, resource="L3", domain=0):
        return self.kernel.groups[group].values[resource][domain]
