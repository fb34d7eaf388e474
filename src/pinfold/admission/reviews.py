"""A webhook is a function of the `request` of an AdmissionReview. It refuses by raising RefusedError."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from pinfold.kube.client import Object

ROOM = "room"  # The one webhook for Pinfold's own namespace, which all others spare.


@dataclass(frozen=True, slots=True)
class Admitted:
    warnings: list[str] = field(default_factory=list)
    patch: list[Object] = field(default_factory=list)


Review = Callable[[Object], Awaitable[Admitted]]
