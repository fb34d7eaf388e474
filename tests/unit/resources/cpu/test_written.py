"""Which of the agent's own writes to cpusets have not lasted."""

from pinfold.model.cgroup import ContainerReading
from pinfold.model.cpuset import CpuSet
from pinfold.resources.cpu.written import WrittenCpusets

OURS = CpuSet.parse("0-3")
KEPT, CHANGED = (ContainerReading(cpus, has_quota=False) for cpus in (OURS, CpuSet.parse("0-7")))


def test_a_write_is_lost_once_and_only_by_a_reading_that_differs():
    written, known = WrittenCpusets(), ["kept", "changed", "unread", "unwritten"]
    for name in known[:3]:
        written.note(name, OURS)
    readings = {"kept": KEPT, "changed": CHANGED, "unwritten": CHANGED}
    assert written.take_lost(readings, known) == {"changed": OURS}
    assert written.take_lost(readings, known) == {}
    assert written.take_lost(dict.fromkeys(known, CHANGED), known) == {"kept": OURS, "unread": OURS}


def test_ended_containers_do_not_pile_up():
    written, names = WrittenCpusets(), [str(number) for number in range(100)]
    written.note("staying", OURS)
    for name in names:
        written.note(name, OURS)
        written.take_lost({}, ["staying", name])
    remembered = written.take_lost(dict.fromkeys(["staying", *names], CHANGED), [])
    assert "staying" in remembered
    assert len(remembered) <= 4
