"""From samples to who held which CPUs when, and the windows in which a container was out of place."""

from dataclasses import dataclass, field

from tests.chaos.links import restarts
from tests.chaos.record import cpu_set

ON_A_CLAIM = "on a claim's CPUs"
OFF_ITS_CPUS = "not on exactly its claim's CPUs"
UNLIMITED = "without its claim's memory limit"

RUNTIME_DOWN, AGENT_DOWN, CONNECTED = "runtime down", "agent down", "connected"
RUNTIME_NEW = "runtime new"  # The container was created before a restarted runtime had any plugin.


@dataclass
class Hold:
    """A claim has its CPUs from the first sight of its containers to the last, and so between them too."""

    pod: str
    cpus: frozenset
    first: float
    last: float
    forced_at: float | None = None
    lends: bool = False
    # When the kernel first showed a relocatable claim on as many other CPUs, and which.
    moves: list[tuple[float, frozenset]] = field(default_factory=list)

    def cpus_at(self, time):
        return next((cpus for since, cpus in reversed(self.moves) if since <= time), self.cpus)

    def places(self, since=0.0, until=float("inf")):
        return [self.cpus_at(since), *(cpus for time, cpus in self.moves if since < time <= until)]

    def is_forfeit(self, time):
        return self.forced_at is not None and time >= self.forced_at


@dataclass
class Window:
    container_id: str
    pod: str
    name: str
    fault: str
    cause: str
    opened: float
    was_right: bool  # The container had been seen without this fault.
    is_claimant: bool
    length: float = 0.0  # Stays 0 if only the container's first command saw it.
    connected: float = 0.0  # The longest stretch of it in which a plugin was connected.


def holds(samples, lives):
    claimants = {life.pod: life for life in lives if life.cpus}
    found = {}
    for sample in samples:
        for container in sample.containers.values():
            if life := claimants.get(container.pod):
                cpus = cpu_set(container.told.get(life.claim_uid, ""))
                hold = found.setdefault(
                    life.pod, Hold(life.pod, cpus, sample.time, sample.time, life.forced_at, life.lends)
                )
                now, is_owed = cpu_set(container.cpus), not hold.is_forfeit(sample.time)
                has_moved = now != hold.cpus_at(sample.time) and len(now) == len(hold.cpus)
                if life.relocatable and is_owed and has_moved:
                    hold.moves.append((sample.time, now))
                if is_owed or now == hold.cpus_at(sample.time):
                    hold.last = sample.time
    return found


def windows(samples, lives, handshake):
    by_pod, held = {life.pod: life for life in lives}, holds(samples, lives)
    unattended = [(one.down, one.attended + handshake) for one in restarts(samples)]
    found, current, births, heard, faulted = [], {}, {}, set(), set()
    attended_since = None

    def note(key, container, fault, sample):
        life, was_right = by_pod.get(container.pod), births[key].time < sample.time
        is_early = container.bare and any(since <= container.created <= until for since, until in unattended)
        cause = RUNTIME_NEW if is_early and not was_right else _cause(sample)
        is_claimant = bool(container.told or (life and life.claim_uid))
        found.append(
            Window(key, container.pod, container.name, fault, cause, sample.time, was_right, is_claimant)
        )
        faulted.add((key, fault))
        return found[-1]

    for sample in samples:
        for window in current.values():
            window.length = sample.time - window.opened
            if attended_since is not None:
                window.connected = max(window.connected, sample.time - max(attended_since, window.opened))
        if not sample.has_plugin:
            attended_since = None
        elif attended_since is None:
            attended_since = sample.time
        owed = {pod: hold for pod, hold in held.items() if not hold.is_forfeit(sample.time)}
        active = [hold for hold in owed.values() if hold.first <= sample.time <= hold.last]
        before, current = current, {}
        for key, container in sample.containers.items():
            birth, life = births.setdefault(key, sample), by_pod.get(container.pod)
            barred = [hold for hold in active if not (hold.lends and container.idle)]
            own = owed.get(container.pod)
            places, taken = own and [own.cpus_at(sample.time)], [one.cpus_at(sample.time) for one in barred]
            for fault in _faults(container.cpus, container.memory, life, places, taken):
                current[key, fault] = before.get((key, fault)) or note(key, container, fault, sample)
            if container.first and key not in heard:
                heard.add(key)
                # The command ran at some time in this span, and a claim may have moved meanwhile.
                own, span = held.get(container.pod), (container.created, sample.time)
                older = [
                    frozenset.intersection(*one.places(*span)) for one in barred if one.first < birth.time
                ]
                for fault in _faults(
                    container.first, container.first_memory, life, own and own.places(*span), older
                ):
                    if (key, fault) not in faulted:
                        note(key, container, fault, birth)
    return found


def starts_beside_claims(samples, lives):
    """The samples in which a container is new while another's claim has CPUs: each could show a window."""
    held, seen, found = holds(samples, lives).values(), set(samples[0].containers), []
    for sample in samples:
        for key in sample.containers.keys() - seen:
            seen.add(key)
            others = (hold for hold in held if hold.pod != sample.containers[key].pod)
            if any(hold.first < sample.time <= hold.last for hold in others):
                found.append(sample)
    return found


def borrowers(samples, lives):
    """The pods that were seen on the CPUs of a claim that lends."""
    lenders = [hold for hold in holds(samples, lives).values() if hold.lends]
    return {
        container.pod
        for sample in samples
        for hold in lenders
        if hold.first <= sample.time <= hold.last
        for container in sample.containers.values()
        if container.idle and cpu_set(container.cpus) & hold.cpus_at(sample.time)
    }


def _cause(sample):
    if sample.agents:
        return CONNECTED
    return AGENT_DOWN if sample.runtime else RUNTIME_DOWN


def _faults(cpus, memory, life, places, taken):
    if fault := _cpu_fault(cpus, places, taken):
        yield fault
    if life and life.memory and memory != life.memory:
        yield UNLIMITED


def _cpu_fault(text, places, taken):
    cpus = cpu_set(text)
    if places:
        return OFF_ITS_CPUS if cpus not in places else None
    return ON_A_CLAIM if any(cpus & theirs for theirs in taken) else None
