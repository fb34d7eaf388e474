"""Claims for memory, a process that uses them, and where the kernel put its pages."""

import re
from collections import Counter
from pathlib import PurePosixPath

from lab import chart
from lab.waiting import HopelessError, wait_for
from pinfold.slices.stoppers import real_devices
from testing.workloads import DRA, container

MIB = 1 << 20
NUMA_NODE = "resource.kubernetes.io/numaNode"
MOUNT = "/dev/hugepages"

# Takes as many anonymous and file-backed hugepages as it is told, and then tries for one more of each.
_TOUCH = f"""
import mmap, os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
PAGE, HUGETLB = 2 << 20, 0x40000

def touched(path, pages, flags=mmap.MAP_SHARED):
    file = os.open(path, os.O_RDWR | os.O_CREAT) if path else -1
    if path:
        os.ftruncate(file, pages * PAGE)
    area = mmap.mmap(file, pages * PAGE, flags)
    for offset in range(0, len(area), 4096):
        area[offset] = 1
    return area

anonymous, in_file = map(int, sys.argv[1:])
kept = [touched(None, 4, mmap.MAP_PRIVATE), touched("/ordinary", 1)]
kept += [touched(None, anonymous, mmap.MAP_PRIVATE | HUGETLB)] if anonymous else []
kept += [touched("{MOUNT}/ring", in_file)] if in_file else []
outcomes = []
for extra in [(None, 1, mmap.MAP_PRIVATE | HUGETLB)] + [("{MOUNT}/more", 1)] * bool(in_file):
    try:
        kept.append(touched(*extra))
        outcomes.append("granted")
    except OSError as error:
        outcomes.append(error.strerror)
print("one more page:", ", ".join(set(outcomes)), flush=True)
signal.pause()
"""
REFUSED = "Cannot allocate memory"

# It gives up its memory on either signal, and on the first touches so many MiB anew, from its lowest CPU.
_ON_CUE = """
import itertools, mmap, os, signal, sys
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
signal.pthread_sigmask(signal.SIG_BLOCK, cues := [signal.SIGUSR1, signal.SIGUSR2])
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
size, flags = int(sys.argv[1]) << 20, mmap.MAP_PRIVATE | int(sys.argv[2])
for turn in itertools.count():
    print(f"touched {turn} times", flush=True)
    while signal.sigwait(cues) == signal.SIGUSR2:
        area = None
    area = None
    area = mmap.mmap(-1, size, flags)
    for offset in range(0, size, 4096):
        area[offset] = 1
"""


def memory(size, name="memory", device_class="dra.memory", where=None):
    selectors = [{"cel": {"expression": where}}] if where else []
    exactly = {"deviceClassName": device_class, "capacity": {"requests": {"size": size}}}
    return {"name": name, "exactly": exactly | {"selectors": selectors}}


def hugepages(size, where=None):
    return memory(size, "hugepages", "dra.hugepages-2m", where)


def on_node(number):
    return f'device.attributes["resource.kubernetes.io"].numaNode == {number}'


def aligned_claim(workloads, name, *requests, mount=None):
    devices = {"requests": list(requests), "constraints": [{"matchAttribute": NUMA_NODE}]}
    if mount:
        parameters = {"apiVersion": "v1alpha1", "memoryConfig": {"mountPath": mount}}
        devices["config"] = [{"opaque": {"driver": "dra.memory", "parameters": parameters}}]
    workloads.cluster.api.create(workloads.claims, {"metadata": {"name": name}, "spec": {"devices": devices}})


def toucher(cluster, *, anonymous=0, in_file=0, **fields):
    command = ["python", "-IS", "-c", _TOUCH, str(anonymous), str(in_file)]
    return container(**fields) | {"image": chart.import_image(cluster), "command": command}


def late_toucher(cluster, mebibytes, *, huge=False, claims=(), **resources):
    made = container(claims=claims)
    command = ["python", "-IS", "-c", _ON_CUE, str(mebibytes), str(0x40000 * huge)]
    return made | {
        "image": chart.import_image(cluster),
        "command": command,
        "resources": made["resources"] | resources,
    }


def touch(node, pod):
    """Has a late toucher touch its memory, and fails if that or anything else has killed it."""

    def has_touched():
        if (status := pod.status())["restartCount"] or "running" not in status["state"]:
            raise HopelessError(f"{pod.name} has died: {status}")
        return pod.log().count("touched")

    pod.running()
    before = wait_for("the toucher to listen", has_touched, 120)
    node.run(["kill", "-USR1", str(pod.pid())])
    wait_for("the memory to be touched", lambda: has_touched() > before, 180)


def is_ready(workloads, name):
    devices = workloads.cluster.api.get(f"{workloads.claims}/{name}")["status"].get("devices", [])
    return {
        one["status"] for device in devices for one in device["conditions"] if one["type"] == "Ready"
    } == {"True"}


def one_more_page(pod, name="main"):
    """What became of the toucher's try for more."""
    pod.running(name)
    return wait_for("the pages to be touched", lambda: re.search("one more page: (.*)", pod.log(name)), 120)[
        1
    ]


def pages_by_node(node, pid):
    """For each kind of memory that the toucher wrote to, its pages on each NUMA node."""
    kinds = {
        "anon_hugepage": "huge anonymous",
        MOUNT: "huge file",
        "file=/ordinary": "file",
        " anon=": "anonymous",
    }
    found = {}
    for line in node.read(f"/proc/{pid}/numa_maps").splitlines():
        # A library's own pages lie wherever its first reader ran.
        if (word := next((word for word in kinds if word in line), None)) and (
            word != " anon=" or "file=" not in line
        ):
            pages = {int(number): int(count) for number, count in re.findall(r" N(\d+)=(\d+)", line)}
            found.setdefault(kinds[word], Counter()).update(pages)
    return found


def hugetlb_limits(node, cgroup):
    """The limits on touching and on reserving pages of 2 MiB. They give a set, as both should be the same."""
    suffix = "limit_in_bytes" if cgroup.startswith("/sys/fs/cgroup/hugetlb/") else "max"
    return {int(node.read(f"{cgroup}/hugetlb.2MB.{kind}{suffix}")) for kind in ("", "rsvd.")}


def all_pods(cgroup):
    """The cgroup above every pod."""
    return next(str(p) for p in reversed(PurePosixPath(cgroup).parents) if p.name.startswith("kubepods"))


def memory_limit(node, pod, name="main"):
    cgroup = pod.cgroup("memory", name)
    file = "limit_in_bytes" if cgroup.startswith("/sys/fs/cgroup/memory/") else "max"
    return int(node.read(f"{cgroup}/memory.{file}"))


def allowed_mems(node, pid):
    return re.search(r"Mems_allowed_list:\s*(\S+)", node.read(f"/proc/{pid}/status"))[1]


def pool_size(node, number):
    return int(node.read(f"/sys/devices/system/node/node{number}/hugepages/hugepages-2048kB/nr_hugepages"))


def memory_devices(cluster, node):
    selector = f"spec.driver=dra.memory,spec.nodeName={node.name}"
    slices = cluster.api.get(f"{DRA}/resourceslices?fieldSelector={selector}")["items"]
    return {device["name"]: device for one in slices for device in real_devices(one["spec"])}


def capacity(cluster, node, name):
    device = memory_devices(cluster, node).get(name)
    return device and device["capacity"]["size"]["value"]
