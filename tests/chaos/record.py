"""All that a run leaves to be judged. Times are seconds since the node's boot."""

from functools import cache
from pathlib import Path

import msgspec

SAMPLES, FACTS = "auditor.log", "facts.json"
FROZEN = "frozen agent"
RESOURCES = CPU, MEMORY, HUGEPAGES = "cpu", "memory", "hugepages-2Mi"  # In millicores and bytes.


class Container(msgspec.Struct, frozen=True):
    pod: str
    name: str
    cpus: str  # Where the kernel lets its processes run.
    told: dict[str, str] = {}  # Its DRA_CPUSET_* variables, by claim UID.
    first: str = ""  # The CPUs that its first command saw, once it has said so.
    memory: int = 0
    pid: int = 0
    hugepages: int = 0  # Its pod's limit.
    first_memory: int = 0  # The limit that its first command saw.
    created: float = 0.0
    bare: bool = False  # It started with no cpuset, so no plugin had set one.
    idle: bool = False  # Its pod has the kernel's idle priority.


class Sample(msgspec.Struct, frozen=True):
    """It holds until the next."""

    time: float
    containers: dict[str, Container]
    runtime: int  # Names the NRI socket on which the runtime listens; 0 without one.
    # The pods that are connected to it, by connection.
    agents: dict[int, str]
    standbys: dict[int, str]
    scans: int = 1  # Since the sample before.
    gap: float = 0.0  # The longest time between two of those.

    @property
    def has_plugin(self):
        return bool(self.agents or self.standbys)


class Booking(msgspec.Struct, frozen=True):
    """A pod that is bound to the node and has not ended. Amounts are by resource."""

    requests: dict[str, int] = {}
    claimed: dict[str, int] = {}
    is_placeholder: bool = False

    def lack(self, resource):
        return max(self.claimed.get(resource, 0) - self.requests.get(resource, 0), 0)


class Listing(msgspec.Struct, frozen=True):
    """What the API server says. It holds until the next."""

    time: float
    pods: dict[str, Booking]


class Life(msgspec.Struct):
    pod: str
    kind: str
    restarts: bool = False
    forced: bool = False
    # The claim, and what the API server says that it was allocated.
    claim_uid: str = ""
    cpus: int = 0
    memory: int = 0
    forced_at: float | None = None  # From then on the kubelet may unprepare it, though it still runs.
    handed_back: bool = False
    priority: int = 0
    lends: bool = False
    relocatable: bool = False
    trouble: str = ""  # Why it did not run, or did not end.


class Kill(msgspec.Struct, frozen=True):
    time: float
    victim: str
    length: float = 0.0  # Of a freeze.


class Upgrade(msgspec.Struct):
    began: float
    ended: float = 0.0
    pods: list[str] = []  # The agent's and the standby's that it brought.
    trouble: str = ""


class Patience(msgspec.Struct, frozen=True):
    """In seconds."""

    handshake: float  # From when the runtime accepts a plugin until it calls its hooks.
    repair: float  # Until a new runtime has a plugin, and from then until what started before is put right.
    blindness: float  # Between two scans.
    lease: float = 20  # From a kill until a controller leads again.
    # Until a slipped claim is held or handed back, and a released CPU is in the pool. Outages do not count.
    holding: float = 30


class Facts(msgspec.Struct):
    patience: Patience
    lives: list[Life] = []
    kills: list[Kill] = []
    upgrades: list[Upgrade] = []
    # What the node and the API server hold, before the first life and after the last.
    stock_before: list[str] = []
    stock_after: list[str] = []
    plugin_required: bool = False
    setting: str = ""
    lives_wanted: int = 0
    upgrades_wanted: int = 0
    capacity: dict[str, int] = {}
    allocatable: dict[str, int] = {}
    listings: list[Listing] = []
    kept_waiting: dict[str, list[str]] = {}  # By pod: what the scheduler found too little of.
    preempted: dict[str, str] = {}  # By pod: who did it.
    victims: dict[str, str] = {}  # By pod: the one that it had to make room for, where that is known.

    def note(self, census):
        self.capacity, self.allocatable = census.capacity, census.allocatable
        self.listings, self.kept_waiting = list(census.listings), dict(census.kept_waiting)
        self.preempted, self.victims = dict(census.preempted), dict(census.victims)


def uptime(node):
    return float(node.read("/proc/uptime").split()[0])


@cache
def cpu_set(text):
    ranges = (part.partition("-") for part in text.split(",") if part)
    return frozenset(cpu for low, _, high in ranges for cpu in range(int(low), int(high or low) + 1))


def parse_samples(text):
    """The last line may be half written."""
    return [msgspec.json.decode(line, type=Sample) for line in text.split("\n")[:-1]]


def save(folder: Path, facts):
    (folder / FACTS).write_bytes(msgspec.json.encode(facts))


def load(folder: Path):
    facts = msgspec.json.decode((folder / FACTS).read_bytes(), type=Facts)
    return facts, parse_samples((folder / SAMPLES).read_text())
