"""The value that each setting should have, given the one that its owner chose."""

from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError
from pinfold.resources.quiet.rules.desired import Desired
from pinfold.resources.quiet.rules.power import power_values
from pinfold.resources.quiet.rules.settings import ON, POWER, Kind, Observed, Setting, cpus_of

_DROP = "drop keepInterrupts"


class Wanted:
    def __init__(self, desired: Desired, observed: Observed) -> None:
        self._desired = desired
        self._stale = observed.stale
        self._idle = observed.idle_pauses
        self._moved: dict[tuple[Kind, str, bool], str] = {}
        self._own: dict[Setting, str] = {}
        self.owners: dict[Setting, str] = {}  # The UID of the one claim that asks for a setting.
        self.refusals: dict[str, str] = {}  # By claim UID: what this machine cannot do.
        keepers: dict[str, str] = {}  # The claim's UID, by PCI address.
        for one in desired.tuned:
            try:
                own = power_values(one, observed, desired.online)
                for address in one.tuning.pci_addresses:
                    if keepers.setdefault(address, one.claim_uid) != one.claim_uid:
                        raise ClaimError(f"another claim keeps the interrupts of {address}; {_DROP}")
                    own |= _interrupts(address, one.cpus & desired.online, observed)
            except ClaimError as error:
                self.refusals.setdefault(one.claim_uid, str(error))
            else:
                self._own |= own
                self.owners |= dict.fromkeys(own, one.claim_uid)

    def value(self, setting: Setting, original: str) -> str:
        if setting in self._stale:
            return original
        if setting in self._own:
            return self._own[setting]
        if (key := (setting.kind, original, setting in self._idle)) not in self._moved:
            self._moved[key] = self._shared(*key)
        return self._moved[key]

    def _shared(self, kind: Kind, original: str, is_idle: bool) -> str:
        desired = self._desired
        if kind in POWER:
            return original
        match kind:
            case Kind.CONTROLLER:
                return ON if desired.quiet else original
            case Kind.SHELTER:
                return str(desired.home) if desired.quiet else original
            case Kind.BANNED_IRQS:
                kept = (one.name for one in self._own if one.kind is Kind.IRQ)
                return " ".join(sorted({*original.split(), *kept}, key=int))
            case Kind.BANNED_CPUS:
                return str(self._ban(cpus_of(original)))
            case Kind.CPUSET:
                return str(desired.of_cgroup(cpus_of(original)))
            case Kind.PAUSE:
                return str(desired.of_pause(cpus_of(original), is_idle=is_idle))
            case _:
                return str(desired.off_quiet(cpus_of(original)))

    def _ban(self, by_admin: CpuSet) -> CpuSet:
        """Other claims too, or irqbalance would move the interrupts there. It must keep some CPU."""
        desired = self._desired
        if not desired.quiet:
            return by_admin
        bans = (by_admin | desired.claimed, by_admin | desired.quiet)
        return next((ban for ban in bans if desired.online - ban), desired.claimed)


def _interrupts(address: str, cpus: CpuSet, observed: Observed) -> dict[Setting, str]:
    if (irqs := observed.device_irqs.get(address)) is None:
        raise ClaimError(f"this node has no PCI device {address}; {_DROP}")
    if any(irq.number in irqs for irq in observed.leftovers.fixed_irqs):
        raise ClaimError(f"only the kernel can move the interrupts of {address}; {_DROP}")
    return {Setting(Kind.IRQ, str(irq)): str(cpus) for irq in irqs if cpus}
