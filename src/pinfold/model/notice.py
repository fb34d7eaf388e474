"""What the agent tells people through events."""

from dataclasses import dataclass

from pinfold.model.claim import ClaimRef
from pinfold.model.container import Sandbox


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that a person should act on, or at least know."""

    reason: str
    message: str
    about: Sandbox | ClaimRef | None = None  # None: the node.
    is_warning: bool = True
