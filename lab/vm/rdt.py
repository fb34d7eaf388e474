"""The kinds of RDT that a virtual node can claim to have, as answers of CPUID.

The kernel believes them and serves its real resctrl. Emulation ignores the MSRs behind it, so no mask or
ceiling has any effect, and every counter reads 0.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Answer:
    leaf: int
    subleaf: int | None  # None for a leaf that has none
    eax: int = 0
    ebx: int = 0
    ecx: int = 0
    edx: int = 0
    adds: bool = False  # these bits go on top of QEMU's own answer


@dataclass(frozen=True)
class Rdt:
    # For QEMU's -cpu. The kernel asks for no leaf above `level`, or above `xlevel` among AMD's.
    cpu_settings: str
    answers: tuple[Answer, ...]


_MONITORS, _ALLOCATES = 1 << 12, 1 << 15
_L3, _L2, _MBA = 1 << 1, 1 << 2, 1 << 3
_CDP = _LINEAR = 1 << 2


def _features(bits: int) -> Answer:
    return Answer(7, 0, ebx=bits, adds=True)


def _monitoring(rmids: int, bytes_per_count: int) -> tuple[Answer, ...]:
    """Of the L3's occupancy, and of total and local bandwidth."""
    return (
        Answer(0xF, 0, ebx=rmids - 1, edx=_L3),
        Answer(0xF, 1, ebx=bytes_per_count, ecx=rmids - 1, edx=0b111),
    )


def _cache(subleaf: int, ways: int, closids: int, devices_fill: int = 0) -> Answer:
    return Answer(0x10, subleaf, eax=ways - 1, ebx=devices_fill, ecx=_CDP, edx=closids - 1)


def _intel(resources: int, *more: Answer) -> tuple[Answer, ...]:
    return (
        _features(_MONITORS | _ALLOCATES),
        *_monitoring(rmids=128, bytes_per_count=65536),
        Answer(0x10, 0, ebx=resources),
        _cache(1, ways=15, closids=15, devices_fill=0x6000),
        # The longest delay is 90%, which makes steps of 10%.
        Answer(0x10, 3, eax=90 - 1, ecx=_LINEAR, edx=15 - 1),
        *more,
    )


INTEL = Rdt("level=16", _intel(_L3 | _MBA))
INTEL_L2 = Rdt("level=16", _intel(_L3 | _L2 | _MBA, _cache(2, ways=16, closids=8)))
# The kernel looks for Sub-NUMA Clustering on certain models, and finds it if a socket has two NUMA nodes.
INTEL_SNC = Rdt("level=16,model=106", INTEL.answers)
MONITORING = Rdt("level=16", (_features(_MONITORS), *_monitoring(rmids=128, bytes_per_count=65536)))
AMD = Rdt(
    "vendor=AuthenticAMD,family=25,model=1,level=16,xlevel=0x80000020",
    (
        _features(_MONITORS | _ALLOCATES),
        *_monitoring(rmids=256, bytes_per_count=64),
        Answer(0x10, 0, ebx=_L3),
        _cache(1, ways=16, closids=16),
        Answer(0x80000001, None, ecx=1 << 22, adds=True),  # TOPOEXT, without which an L3 has no id
        Answer(0x80000008, None, ebx=1 << 6, adds=True),  # MBA
        Answer(0x80000020, 0, ebx=0b1110),  # MBA, SMBA and BMEC
        *(Answer(0x80000020, subleaf, eax=11, edx=16 - 1) for subleaf in (1, 2)),  # up to 2 to the 11
        Answer(0x80000020, 3, ebx=2, ecx=0x7F),  # BMEC's events
    ),
)
PROFILES = {
    "intel": INTEL,
    "intel-l2": INTEL_L2,
    "intel-snc": INTEL_SNC,
    "monitoring": MONITORING,
    "amd": AMD,
}
