"""What a driver gives its publisher."""

from collections.abc import Sequence
from typing import Protocol

from pinfold.daemon.signal import Signal
from pinfold.model.device import Device
from pinfold.slices.features import ServerFeatures


class Offering(Protocol):
    driver: str
    changed: Signal  # Sent whenever `devices` may have changed.

    async def ready(self) -> None:
        """Returns once the devices are known and can be enforced. Nothing is published before."""

    def wanted(self) -> Sequence[Device]:
        """All that it might offer. The API server is asked about the features that these use."""

    def devices(self, features: ServerFeatures) -> tuple[Device, ...]:
        """What can be delivered now."""
