"""This resource's part of the node's state. It has no grants: a claim's tuning is in its CPU grant."""

from dataclasses import dataclass
from typing import ClassVar, Never

from pinfold.core.state import ResourceState


@dataclass(frozen=True, kw_only=True)
class QuietState(ResourceState[Never]):
    NAME: ClassVar[str] = "quiet"

    is_enabled: bool = False
    is_undone: bool = False  # The last round found nothing of ours on the host.
    problem: str = ""  # Its first failure.
