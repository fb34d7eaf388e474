"""The double's files. They plug straight into the client, and the FUSE front serves the same ones."""

import errno
import mmap
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from pinfold.host.files import Files
from pinfold.resources.rdt.resctrl.client import Resctrl
from pinfold.resources.rdt.resctrl.files import Identity
from pinfold.resources.rdt.resctrl.record import GroupRecord
from testing.resctrl_kernel import Kernel, KernelGroup, failure
from testing.resctrl_machines import Cache, hardware


def in_memory(machine, record_directory, boot_id="boot", **settings):
    """A kernel, and a client of it."""
    kernel = Kernel(hardware(machine), **settings)
    return kernel, client_of(kernel, record_directory, boot_id)


def client_of(kernel, record_directory, boot_id="boot"):
    """Another client with the same directory is the agent after a restart; with another, a stranger."""
    return Resctrl(MemoryFiles(kernel), GroupRecord(record_directory, boot_id, Files()), lock_timeout=0.05)


@dataclass
class File:
    read: Callable[[], object]
    write: Callable[[str], None] | None = None


@dataclass
class Directory:
    entries: Callable[[], dict]
    group: KernelGroup | None = None
    make: Callable[[str, int], None] | None = None


class MemoryFiles:
    location = "the resctrl double"

    def __init__(self, kernel):
        self.kernel = kernel

    def find(self, path):
        kernel = self.kernel
        node = Directory(self._top, kernel.root, kernel.make_group) if kernel.groups else Directory(dict)
        for part in filter(None, path.split("/")):
            if not isinstance(node, Directory):
                raise failure(errno.ENOTDIR)
            if (node := node.entries().get(part)) is None:
                raise failure(errno.ENOENT)
        return node

    def read(self, path):
        text = str(self._file(path).read())
        return f"{text}\n" if text or path.endswith("cpus_list") else ""

    def write(self, path, text):
        if (write := self._file(path).write) is None:
            raise failure(errno.EACCES)
        if len(text) > mmap.PAGESIZE:
            raise failure(errno.E2BIG)
        write(text)

    def directories(self, path):
        return sorted(name for name, node in self.find(path).entries().items() if isinstance(node, Directory))

    def identity(self, path):
        group = getattr(self.find(path), "group", None)
        return Identity(group.inode, bool(group.permissions & stat.S_ISVTX)) if group else Identity(0, False)

    def make_directory(self, path, permissions=0o755):
        above, _, name = path.rpartition("/")
        if not isinstance(parent := self.find(above), Directory):
            raise failure(errno.ENOTDIR)
        if name in parent.entries():
            raise failure(errno.EEXIST)
        if parent.make is None:
            raise failure(errno.EPERM)
        parent.make(name, permissions)

    def make_marked_directory(self, path):
        self.make_directory(path, stat.S_ISVTX | 0o755)

    def remove_directory(self, path):
        node = self.find(path)
        if not isinstance(node, Directory):
            raise failure(errno.ENOTDIR)
        if node.group in (None, self.kernel.root):
            raise failure(errno.EPERM)
        self.kernel.remove(node.group)

    def try_lock(self):
        was_free, self.kernel.locked = not self.kernel.locked, True
        return was_free

    def unlock(self):
        self.kernel.locked = False

    def mount_options(self):
        return self.kernel.options

    def mount(self, options):
        self.kernel.mount(options)

    def _file(self, path):
        if isinstance(node := self.find(path), Directory):
            raise failure(errno.EISDIR)
        return node

    def _top(self):
        groups = {name: self._directory(group) for name, group in self.kernel.groups.items() if name}
        return {**self._group(self.kernel.root), "info": Directory(self._info), **groups}

    def _directory(self, group):
        return Directory(partial(self._group, group), group)

    def _group(self, group):
        kernel = self.kernel
        entries = {
            "tasks": File(
                lambda: "\n".join(map(str, kernel.members(group))), partial(kernel.write_tasks, group)
            ),
            "cpus": File(lambda: self._cpu_mask(group.cpus), partial(kernel.write_cpus, group)),
            "cpus_list": File(lambda: group.cpus, partial(kernel.write_cpus_list, group)),
        }
        if kernel.hardware.rmids:
            entries["mon_data"] = Directory(partial(self._mon_data, group))
        if group.parent:
            return entries
        if kernel.hardware.rmids:
            entries["mon_groups"] = Directory(
                lambda: {name: self._directory(monitor) for name, monitor in group.monitors.items()},
                make=partial(kernel.make_monitor, group),
            )
        entries["schemata"] = File(
            partial(self._lines, group, self._padded), partial(kernel.write_schemata, group)
        )
        entries["size"] = File(partial(self._lines, group, _size))
        entries["mode"] = File(lambda: group.mode, partial(kernel.write_mode, group))
        if kernel.options.debug:
            entries["ctrl_hw_id"] = File(lambda: group.closid)
        return entries

    def _mon_data(self, group):
        def events(domain):
            return {
                e: File(partial(self.kernel.counter, group, domain, e)) for e in self.kernel.hardware.events
            }

        def of_l3(domain):
            idle = partial(_constants, dict.fromkeys(self.kernel.hardware.events, 0))
            nodes = self.kernel.hardware.sub_nodes(domain)
            return events(domain) | {f"mon_sub_L3_{node:02}": Directory(idle) for node in nodes}

        return {
            f"mon_L3_{domain:02}": Directory(partial(of_l3, domain)) for domain in self.kernel.machine.l3s
        }

    def _padded(self, resource, value):
        """To the width of the widest mask, and at least of a bandwidth."""
        width = max([4, *(len(f"{cache.maximum:x}") for cache in self.kernel.caches)])
        return f"{value:0{width}x}" if isinstance(resource, Cache) else f"{value:{width}}"

    def _lines(self, group, spell):
        resources = self.kernel.resources
        width = max([6, *map(len, resources)])
        if group.mode == "pseudo-locksetup":
            return "\n".join(f"{name}:uninitialized" for name in resources)
        return "\n".join(
            f"{name:>{width}}:"
            + ";".join(f"{d}={spell(resources[name], value)}" for d, value in line.items())
            for name, line in group.values.items()
        )

    def _cpu_mask(self, cpus):
        digits = -(-len(self.kernel.hardware.machine.cpus) // 4)
        text = f"{cpus.mask:0{digits}x}"
        return ",".join(text[max(end - 8, 0) : end] for end in reversed(range(digits, 0, -8)))

    def _info(self):
        kernel = self.kernel
        entries = {name: Directory(partial(self._limits, r)) for name, r in kernel.resources.items()}
        if kernel.hardware.rmids:
            features = list(kernel.hardware.events)
            configs = [f"{event}_config" for event in features if kernel.hardware.bmec and "mbm" in event]
            monitoring = dict.fromkeys(configs, ";".join(f"{l3}=0x7f" for l3 in kernel.machine.l3s)) | {
                "num_rmids": kernel.hardware.rmids,
                "mon_features": "\n".join(features + configs),
                "max_threshold_occupancy": 98304,
            }
            entries["L3_MON"] = Directory(partial(_constants, monitoring))
        return {**entries, "last_cmd_status": File(lambda: kernel.status or "ok")}

    def _limits(self, resource):
        if isinstance(resource, Cache):
            limits = {
                "cbm_mask": f"{resource.maximum:x}",
                "min_cbm_bits": resource.min_bits,
                "shareable_bits": f"{resource.shareable:x}",
                "sparse_masks": int(resource.sparse) if resource.says_sparse else None,
            }
            live = {"bit_usage": File(partial(self._bit_usage, resource))}
            if self.kernel.hardware.io_alloc:
                live["io_alloc"] = File(lambda: "enabled" if self.kernel.io_masks else "disabled")
                live["io_alloc_cbm"] = File(self._io_masks)
        else:
            limits = {
                "min_bandwidth": resource.minimum,
                "bandwidth_gran": resource.step,
                "delay_linear": int(resource.linear),
                "thread_throttle_mode": resource.throttle_mode,
            }
            live = {}
        return _constants({"num_closids": resource.closids, **limits}) | live

    def _io_masks(self):
        if not self.kernel.io_masks:
            raise failure(errno.EINVAL)
        return ";".join(f"{l3}={mask:04x}" for l3, mask in self.kernel.io_masks.items())

    def _bit_usage(self, cache):
        def letter(domain, bit):
            modes = {g.mode for g in self.kernel.groups.values() if g.values[cache.name][domain] >> bit & 1}
            if cache.shareable >> bit & 1:
                return "X" if "shareable" in modes else "H"
            return "S" if "shareable" in modes else "E" if modes else "0"

        bits = range(cache.maximum.bit_length())[::-1]
        return ";".join(f"{d}={''.join(letter(d, bit) for bit in bits)}" for d in self.kernel.domains(cache))


def _constants(values):
    return {name: File(partial(str, value)) for name, value in values.items() if value is not None}


def _size(resource, value):
    if isinstance(resource, Cache):
        return resource.size // resource.maximum.bit_count() * value.bit_count()
    return value
