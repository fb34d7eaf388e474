"""The kernel's resctrl rules, in memory. It shares no rule with the client, so each checks the other."""

import errno
import itertools
import os
import re
from dataclasses import dataclass, field, replace

from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.errors import InputError
from testing.resctrl_machines import Bandwidth, Cache, recorded_values
from testing.resctrl_threads import MadeUpThreads

UNLIMITED_MIB = (1 << 32) - 1
_STATUS_BYTES = 512


def failure(code):
    return OSError(code, os.strerror(code))


@dataclass(eq=False)
class KernelGroup:
    inode: int
    closid: int
    parent: "KernelGroup | None" = None  # Of a monitoring group.
    permissions: int = 0o755
    mode: str = "shareable"
    cpus: CpuSet = NO_CPUS
    values: dict = field(default_factory=dict)  # By resource, then domain.
    monitors: dict = field(default_factory=dict)
    counters: dict = field(default_factory=dict)  # By domain and event.


class Kernel:
    def __init__(self, hardware, *, debug=False, mounted=True, threads=None):
        """`debug` adds `ctrl_hw_id`. A snapshot's groups and values are there from the start."""
        self.hardware = hardware
        self.machine = hardware.machine
        self.threads = threads or MadeUpThreads()
        self.rmids_in_limbo = 0  # Freed, but still tagging cache lines.
        self.locked = False
        self.status = ""
        self.options = None
        self.groups = {}  # The root is "".
        self.io_masks = None  # By L3, while io_alloc is on.
        if mounted:
            self.mount(replace(hardware.options, debug=debug))
            self._restore(hardware.recorded)

    @property
    def root(self):
        return self.groups[""]

    @property
    def caches(self):
        return [resource for resource in self.resources.values() if isinstance(resource, Cache)]

    def domains(self, resource):
        return sorted(domain for domain, cpus in resource.domains.items() if cpus & self.machine.online)

    def mount(self, options):
        if self.options is not None:
            raise failure(errno.EBUSY)
        offered = {resource.name: resource for resource in self.hardware.resources}
        split = {name for name, wanted in (("L3", options.cdp), ("L2", options.cdpl2)) if wanted}
        steerable = "MB" in offered and offered["MB"].linear and self.hardware.rmids
        steerable = steerable and not any(map(self.hardware.sub_nodes, self.hardware.machine.l3s))
        if split - set(offered) or (options.mba_mbps and not steerable):
            raise failure(errno.EINVAL)
        self.resources = {}
        for name, resource in offered.items():
            halves = (name + "DATA", name + "CODE") if name in split else (name,)
            for half in halves:
                self.resources[half] = replace(resource, name=half, closids=resource.closids // len(halves))
        if options.mba_mbps:
            self.resources["MB"] = replace(offered["MB"], maximum=UNLIMITED_MIB)
        self.options = options
        self._inodes = itertools.count(2)  # So a namesake can have the inode of one from the last mount.
        self.groups = {
            "": KernelGroup(1, 0, permissions=0o555, cpus=self.machine.online, values=self._unrestricted())
        }

    def unmount(self):
        self.options, self.groups, self.io_masks = None, {}, None
        self.threads.homes = dict.fromkeys(self.threads.homes)

    def set_offline(self, cpus):
        """Exactly these CPUs are offline from now on."""
        before, whole = self.machine.online, self.hardware.machine
        self.machine = replace(whole, cpus=tuple(c for c in whole.cpus if c.id not in cpus), offline=cpus)
        for group in self.groups.values():
            for member in (group, *group.monitors.values()):
                member.cpus -= cpus
            group.values = {
                name: {domain: group.values[name].get(domain, full) for domain, full in line.items()}
                for name, line in self._unrestricted().items()
            }
        self.root.cpus |= self.machine.online - before

    def set_counter(self, group, domain, event, reading, monitor=None):
        """A number, or a word such as Unavailable."""
        owner = self.groups[group]
        (owner if monitor is None else owner.monitors[monitor]).counters[domain, event] = reading

    def counter(self, group, domain, event):
        readings = [member.counters.get((domain, event), 0) for member in (group, *group.monitors.values())]
        return next((reading for reading in readings if isinstance(reading, str)), None) or sum(readings)

    def make_group(self, name, permissions=0o755):
        self._begin_mkdir(name)
        if not self.resources:
            raise failure(errno.EPERM)
        closids = range(min(resource.closids for resource in self.resources.values()))
        closids = closids[:-1] if self.io_masks else closids
        free = sorted(set(closids) - {group.closid for group in self.groups.values()})
        if not free:
            self._refuse("Out of CLOSIDs", errno.ENOSPC)
        self._need_rmid(None)
        values = self._unrestricted()
        for cache in self.caches:
            values[cache.name] = {domain: self._first_mask(cache, domain) for domain in values[cache.name]}
        closid = free[-1 if self.hardware.mpam else 0]
        self.groups[name] = KernelGroup(next(self._inodes), closid, None, permissions, values=values)

    def make_monitor(self, parent, name, permissions=0o755):
        self._begin_mkdir(name)
        if name == "mon_groups":
            raise failure(errno.EPERM)
        self._need_rmid(parent)
        parent.monitors[name] = KernelGroup(next(self._inodes), parent.closid, parent, permissions)

    def remove(self, group):
        siblings = group.parent.monitors if group.parent else self.groups
        del siblings[next(name for name, sibling in siblings.items() if sibling is group)]
        for thread, home in self.threads.homes.items():
            if home is not None and group in (home, home.parent):
                self.threads.homes[thread] = group.parent
        if group.parent is None:
            self.root.cpus |= group.cpus

    def members(self, group):
        homes = ((thread, self.threads.homes[thread] or self.root) for thread in self.threads.visible())
        if not self.resources and group.parent is None:
            return []  # The kernel finds a control group's threads by its CLOSID.
        return sorted(thread for thread, home in homes if group in (home, home.parent))

    def write_schemata(self, group, text):
        self._begin_line(text)
        if group.mode == "pseudo-locked":
            self._refuse("Resource group is pseudo-locked")
        staged = {}
        for line in text[:-1].split("\n"):
            name, colon, rest = line.partition(":")
            if not colon:
                self._refuse("Missing ':'")
            if not rest:
                self._refuse(f"Missing '{name.strip()}' value")
            if (resource := self.resources.get(name.strip())) is None:
                self._refuse(f"Unknown or unsupported resource name '{name.strip()}'")
            for entry in rest.removesuffix(";").split(";"):
                self._stage(group, resource, entry, staged)
        for (name, domain), value in staged.items():
            group.values[name][domain] = value

    def write_mode(self, group, text):
        self._begin_line(text)
        mode = text[:-1]
        if mode not in ("shareable", "exclusive"):
            self._refuse("Unknown or unsupported mode")
        if mode == "exclusive" and group.mode != mode:
            if not self.caches:
                self._refuse("Cannot be exclusive without CAT/CDP")
            for cache in self.caches:
                for domain, mask in group.values[cache.name].items():
                    if mask & (cache.shareable | self._used(cache, domain, group)):
                        self._refuse("Schemata overlaps")
        group.mode = mode

    def write_cpus_list(self, group, text):
        try:
            cpus = CpuSet.parse(text)
        except InputError:
            self._refuse("Bad CPU list/mask")
        self._assign(group, cpus, errno.ERANGE)

    def write_cpus(self, group, text):
        if not re.fullmatch(r"[0-9a-fA-F]{1,8}(,[0-9a-fA-F]{1,8})*", text.strip()):
            self._refuse("Bad CPU list/mask")
        mask = int("".join(word.zfill(8) for word in text.strip().split(",")), 16)
        self._assign(group, CpuSet(mask), errno.EOVERFLOW)

    def write_tasks(self, group, text):
        self.status = ""
        visible = self.threads.visible()
        for word in map(str.strip, text.strip().removesuffix(",").split(",")):
            if not re.fullmatch(r"-?[0-9]{1,10}", word):
                self._refuse(f"Task list parsing error pid {word}")
            if int(word) < 0:
                self._refuse(f"Invalid pid {word}")
            thread = int(word) or self.threads.caller
            trailer = f"\nError while processing task {word}"
            if int(word) and thread not in visible:
                self._refuse(f"No task {word}{trailer}", errno.ESRCH)
            if group.parent and (self.threads.homes.get(thread) or self.root).closid != group.closid:
                self._refuse(f"Can't move task to different control group{trailer}")
            self.threads.homes[thread] = group

    def _assign(self, group, cpus, if_impossible):
        if not cpus <= self.hardware.machine.online:
            self._refuse("Bad CPU list/mask", if_impossible)
        if not cpus <= self.machine.online:
            self._refuse("Can only assign online CPUs")
        if group.parent:
            if not cpus <= group.parent.cpus:
                self._refuse("Can only add CPUs to mongroup that belong to parent")
            for sibling in group.parent.monitors.values():
                sibling.cpus -= cpus
        else:
            dropped = group.cpus - cpus
            if dropped and group is self.root:
                self._refuse("Can't drop CPUs from default group")
            for other in self.groups.values():
                other.cpus -= cpus
                for monitor in other.monitors.values():
                    monitor.cpus = NO_CPUS if other is group else monitor.cpus - cpus
            self.root.cpus |= dropped
        group.cpus = cpus

    def _stage(self, group, resource, entry, staged):
        number, equals, word = entry.partition("=")
        if not equals or not re.fullmatch(r"[0-9]+", number):
            self._refuse("Missing '=' or non-numeric domain")
        domain = int(number)
        if domain not in group.values[resource.name]:
            raise failure(errno.EINVAL)
        if (resource.name, domain) in staged:
            self._refuse(f"Duplicate domain {domain}")
        if isinstance(resource, Cache):
            staged[resource.name, domain] = self._mask(group, resource, domain, word.strip())
        elif resource.maximum == UNLIMITED_MIB:
            group.values[resource.name][domain] = self._bandwidth(resource, word.strip())
        else:
            staged[resource.name, domain] = self._bandwidth(resource, word.strip())

    def _mask(self, group, cache, domain, word):
        if not re.fullmatch(r"(0[xX])?[0-9a-fA-F]{1,16}", word):
            self._refuse(f"Non-hex character in the mask {word}")
        mask = int(word, 16)
        if mask > cache.maximum or (cache.min_bits and not mask):
            self._refuse("Mask out of range")
        if not cache.sparse and _lowest_run(mask) != mask:
            self._refuse(f"The mask {mask:x} has non-consecutive 1-bits")
        if _lowest_run(mask).bit_count() < cache.min_bits:
            self._refuse(f"Need at least {cache.min_bits} bits in the mask")
        if mask & self._used(cache, domain, group, only="exclusive"):
            self._refuse("Overlaps with exclusive group")
        if group.mode == "exclusive" and mask & (cache.shareable | self._used(cache, domain, group)):
            self._refuse("Overlaps with other group")
        return mask

    def _bandwidth(self, resource: Bandwidth, word):
        if not re.fullmatch(r"[0-9]{1,20}", word) or int(word) > UNLIMITED_MIB:
            self._refuse(f"Invalid MB value {word}")
        value = int(word)
        if resource.maximum == UNLIMITED_MIB:
            return value
        if not resource.minimum <= value <= resource.maximum:
            self._refuse(f"MB value {value} out of range [{resource.minimum},{resource.maximum}]")
        return value + -value % resource.step

    def _used(self, cache, domain, but=None, only=None):
        """Under CDP, code and data masks stand for the same ways."""
        halves = [half.name for half in self.caches if half.name[:2] == cache.name[:2]]
        used = 0
        for group, half in itertools.product(self.groups.values(), halves):
            if group is not but and only in (None, group.mode):
                used |= group.values[half][domain]
        return used

    def _first_mask(self, cache, domain):
        unused = cache.maximum & ~self._used(cache, domain)
        mask = _lowest_run(cache.shareable | self._used(cache, domain, only="shareable") | unused)
        if mask.bit_count() < cache.min_bits:
            self._refuse(f"No space on {cache.name}:{domain}", errno.ENOSPC)
        return mask

    def _need_rmid(self, parent):
        if not self.hardware.rmids or (self.hardware.mpam and parent is None):
            return
        sharing = [parent] if self.hardware.mpam else self.groups.values()
        free = self.hardware.rmids - sum(1 + len(group.monitors) for group in sharing)
        if free <= self.rmids_in_limbo:
            self._refuse("Out of RMIDs", errno.EBUSY if free > 0 else errno.ENOSPC)

    def _unrestricted(self):
        return {name: dict.fromkeys(self.domains(r), r.maximum) for name, r in self.resources.items()}

    def _begin_mkdir(self, name):
        if "\n" in name:
            raise failure(errno.EINVAL)

    def _begin_line(self, text):
        if not text.endswith("\n"):
            raise failure(errno.EINVAL)
        self.status = ""

    def _refuse(self, status, code=errno.EINVAL):
        """Only writes of schemata, mode and tasks clear the status first. What does not fit is dropped."""
        if len(longer := f"{self.status}\n{status}".lstrip()) + 1 < _STATUS_BYTES:
            self.status = longer
        raise failure(code)

    def _restore(self, files):
        for path, text in sorted(files.items()):
            name, _, file = path.rpartition("/")
            if file == "schemata":
                if name:
                    self.make_group(name)
                for resource, line in recorded_values(text).items():
                    base = 16 if isinstance(self.resources[resource], Cache) else 10
                    self.groups[name].values[resource] = {d: int(word, base) for d, word in line.items()}
        counters = []
        for path, text in sorted(files.items()):
            parts = re.fullmatch(
                r"(?:(.+?)/)??(?:mon_groups/(.+?)/)?(?:tasks|mon_data/mon_L3_(\d+)/(\w+))", path
            )
            if parts:
                group = self.groups[parts[1] or ""]
                if parts[2] and parts[2] not in group.monitors:
                    self.make_monitor(group, parts[2])
                if parts[3]:
                    counters.append(
                        (group.monitors.get(parts[2], group), (int(parts[3]), parts[4]), int(text))
                    )
        # A control group's recorded totals include its monitoring groups' already.
        for group, key, total in sorted(counters, key=lambda counter: counter[0].parent is None):
            group.counters[key] = total - sum(m.counters.get(key, 0) for m in group.monitors.values())


def _lowest_run(mask):
    run = re.search(r"1+0*$", f"{mask:b}")
    return int(run[0], 2) if run else 0
