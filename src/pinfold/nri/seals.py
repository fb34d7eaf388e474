"""Seals in NRI's messages. `model/seal.py` says what they are."""

from collections.abc import Iterable

from pinfold.model.seal import OPENED, SEAL_PREFIX, SEALED
from pinfold.nri import api_pb2 as api

_SEALED = SEALED.encode()


def read_seals(container: api.Container) -> frozenset[str]:
    """The resources whose seal no plugin has opened so far."""
    paths = (mount.destination for mount in container.mounts if mount.source == _SEALED)
    return frozenset(path.decode(errors="replace").removeprefix(SEAL_PREFIX) for path in paths)


def open_seals(adjustment: api.ContainerAdjustment, resources: Iterable[str]) -> None:
    for resource in sorted(resources):
        destination = (SEAL_PREFIX + resource).encode()
        adjustment.mounts.add(
            destination=destination, type=b"bind", source=OPENED.encode(), options=[b"bind"]
        )
