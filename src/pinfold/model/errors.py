"""Errors whose message is written for the user: it names the cause and the remedy."""

from collections.abc import Mapping, Sequence
from typing import Self

_HOLDERS_NAMED = 5


class PinfoldError(Exception):
    """Shown as one message, without a traceback."""


class InputError(PinfoldError, ValueError):
    """A flag, file or value cannot be understood or contradicts the machine."""


class StopError(InputError):
    """The agent must not go on, so no loop is run again after it."""


class ClaimError(PinfoldError):
    """One claim cannot be prepared. The kubelet shows the message on the pod."""


class InvalidClaimError(ClaimError):
    """The claim itself is at fault. Every node would say the same, so its pod is not handed back."""


class TransientError(ClaimError):
    """The trouble lies with neither the claim nor its devices. The kubelet's next try may succeed."""


class UndeliverableError(ClaimError):
    """Another place could serve the claim. A resource's plain ClaimError for a new grant counts as this."""

    holder_uids: Sequence[str] = ()  # The claims that are in the way.


class HeldError(UndeliverableError):
    """Other claims hold what the scheduler took for free. They may have been abandoned."""

    def __init__(self, problem: str, holders: Mapping[str, str]) -> None:
        """`holders` describes each of them, by UID."""
        names = ", ".join(list(holders.values())[:_HOLDERS_NAMED])
        more = ", ..." if len(holders) > _HOLDERS_NAMED else ""
        super().__init__(f"{problem}; the rest is held by {names}{more}")
        self.holder_uids = list(holders)


class ContainerRefusedError(PinfoldError):
    """One container must not be created. The kubelet shows the message on the pod."""


class Problem(str):
    """Reads as `cause; remedy`, and keeps the two apart, since either may hold a semicolon."""

    __slots__ = ("cause", "remedy")
    cause: str
    remedy: str

    def __new__(cls, cause: str, remedy: str = "") -> Self:
        problem = super().__new__(cls, f"{cause}; {remedy}" if remedy else cause)
        problem.cause, problem.remedy = cause, remedy
        return problem


def problem_of(found: str | BaseException) -> Problem:
    """The problem that `found` is, or was raised with. Any other text is all cause."""
    text = found.args[0] if isinstance(found, BaseException) and found.args else found
    return text if isinstance(text, Problem) else Problem(str(found))
