"""Whether a pod that has no sandbox has ended. Until it has, no other pod gets its claims."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import structlog

from pinfold.core.state import NodeState
from pinfold.daemon.store import Store
from pinfold.host.cgroupfs import cpuset_root, exists
from pinfold.kube.claims import fetch_claim
from pinfold.kube.client import ApiError, Client
from pinfold.model.container import Sandbox

log = structlog.get_logger()

_ASKING_SECONDS = 2.0


class PodEnds:
    """The kubelet removes a pod's cgroup at its end. Where none is in sight, the reservation tells."""

    def __init__(self, store: Store[NodeState], cgroup_root: Path, client: Client) -> None:
        self._store = store
        self._hierarchy = cpuset_root(cgroup_root)
        self._client = client
        self._doubted = asyncio.Event()
        self._ended: set[Sandbox] = set()

    def is_lasting(self, pod: Sandbox) -> bool:
        if (has_cgroup := exists(self._hierarchy, pod.cgroup_parent)) is not None:
            return has_cgroup
        self._doubted.set()
        return pod not in self._ended

    def has_lost_cgroup(self, pod: Sandbox) -> bool:
        return exists(self._hierarchy, pod.cgroup_parent) is False

    async def run(self, look_again: Callable[[], None]) -> None:
        while True:
            await self._doubted.wait()
            await asyncio.sleep(_ASKING_SECONDS)  # As a rule the claim is unprepared by then.
            self._doubted.clear()
            state = self._store.state
            absent = state.absent_users()
            self._ended &= absent
            for uid, pod in state.users.items():
                if pod in absent and not await self._is_reserved(uid, pod):
                    self._ended.add(pod)
            look_again()

    async def _is_reserved(self, uid: str, pod: Sandbox) -> bool:
        if (grant := next(self._store.state.grants_of(uid), None)) is None:
            return True
        try:
            claim = await fetch_claim(self._client, grant.claim, driver="")
        except ApiError as error:
            log.debug("cannot tell whether a pod has ended", pod=pod.name, error=str(error))
            return True
        return claim is not None and pod.uid in claim.pod_uids
