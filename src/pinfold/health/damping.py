"""A fault counts once it has lasted, and until it has been gone for a while: longer each time it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from pinfold.model.health import Fault, FaultKind

_ONSET_SECONDS = {FaultKind.THERMAL: 60.0}
_FIRST_HOLD_SECONDS = {FaultKind.THERMAL: 300.0}
_DEFAULT_HOLD_SECONDS = 15.0
_LONGEST_HOLD_SECONDS = 3600.0


@dataclass(frozen=True, slots=True)
class Course:
    fault: Fault
    began: float
    last_seen: float
    hold: float
    counts: bool = False
    is_present: bool = True


Courses = Mapping[tuple[FaultKind, str], Course]


def damp(courses: Courses, present: Iterable[Fault], now: float) -> Courses:
    seen = {(fault.kind, fault.part): fault for fault in present}
    following = {key: _seen(courses.get(key), fault, now) for key, fault in seen.items()}
    for key, course in courses.items():
        gone_for = now - course.last_seen
        # Remembered past its hold, so that a slow flap is damped too.
        if key not in seen and gone_for < course.hold + _LONGEST_HOLD_SECONDS:
            following[key] = replace(
                course, counts=course.counts and gone_for < course.hold, is_present=False
            )
    return following


def counting(courses: Courses) -> tuple[Fault, ...]:
    return tuple(courses[key].fault for key in sorted(courses) if courses[key].counts)


def _seen(course: Course | None, fault: Fault, now: float) -> Course:
    if course is None:
        course = Course(fault, now, now, hold=0.0)
    began = course.began if course.is_present else now
    counts = course.counts or now - began >= _ONSET_SECONDS.get(fault.kind, 0.0)
    hold = course.hold
    if counts and not course.counts:
        first = _FIRST_HOLD_SECONDS.get(fault.kind, _DEFAULT_HOLD_SECONDS)
        hold = min(hold * 2 or first, _LONGEST_HOLD_SECONDS)
    return Course(fault, began, now, hold, counts)
