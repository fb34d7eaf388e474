"""From samples to who held which CPUs when, and the windows in which a container was out of place."""

from dataclasses import dataclass

from tests.chaos.record import cpu_set

ON_A_CLAIM = "on a claim's CPUs"
OFF_ITS_CPUS = "not on exactly its claim's CPUs"
UNLIMITED = "without its claim's memory limit"

RUNTIME_DOWN, AGENT_DOWN, CONNECTING, CONNECTED = "runtime down", "agent down", "connecting", "connected"


@dataclass
class Hold:
    """A claim has its CPUs from the first sight of its containers to the last, and so between them too."""

    pod: str
    cpus: frozenset
    first: float
    last: float
    forced_at: float | None = None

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
    length: float = 0.0  # Stays 0 if only the container's first command saw it.
    connected: float = 0.0  # The longest that one connection lasted within it.


def holds(samples, lives):
    claimants = {life.pod: life for life in lives if life.cpus}
    found = {}
    for sample in samples:
        for container in sample.containers.values():
            if life := claimants.get(container.pod):
                cpus = cpu_set(container.told.get(life.claim_uid, ""))
                hold = found.setdefault(
                    life.pod, Hold(life.pod, cpus, sample.time, sample.time, life.forced_at)
                )
                if not hold.is_forfeit(sample.time) or cpu_set(container.cpus) == hold.cpus:
                    hold.last = sample.time
    return found


def windows(samples, lives, handshake):
    by_pod, held = {life.pod: life for life in lives}, holds(samples, lives)
    found, current, births, heard = [], {}, {}, set()
    link, linked_at = samples[0].link, float("-inf")
    for sample in samples:
        for window in current.values():
            window.length = sample.time - window.opened
            if link:
                window.connected = max(window.connected, sample.time - max(linked_at, window.opened))
        if sample.link != link:
            link, linked_at = sample.link, sample.time
        cause = _cause(sample, sample.time - linked_at < handshake)
        owed = {pod: hold for pod, hold in held.items() if not hold.is_forfeit(sample.time)}
        active = [hold for hold in owed.values() if hold.first <= sample.time <= hold.last]
        before, current = current, {}
        for key, container in sample.containers.items():
            born, birth_cause = births.setdefault(key, (sample.time, cause))
            who = key, container.pod, container.name
            for fault in _faults(container, by_pod.get(container.pod), owed, active):
                if (window := before.get((key, fault))) is None:
                    found.append(window := Window(*who, fault, cause, sample.time, born < sample.time))
                current[key, fault] = window
            if container.first and key not in heard:
                heard.add(key)
                older = [hold for hold in active if hold.first < born]
                fault = _cpu_fault(container.first, held.get(container.pod), older)
                if fault and not any((w.container_id, w.fault) == (key, fault) for w in found):
                    found.append(Window(*who, fault, birth_cause, born, was_right=False))
    return found


def _cause(sample, is_new_link):
    if not sample.link:
        return AGENT_DOWN if sample.listening else RUNTIME_DOWN
    return CONNECTING if is_new_link else CONNECTED


def _faults(container, life, held, active):
    if fault := _cpu_fault(container.cpus, held.get(container.pod), active):
        yield fault
    if life and life.memory and container.memory != life.memory:
        yield UNLIMITED


def _cpu_fault(text, own, active):
    cpus = cpu_set(text)
    if own:
        return OFF_ITS_CPUS if cpus != own.cpus else None
    return ON_A_CLAIM if any(cpus & hold.cpus for hold in active) else None
