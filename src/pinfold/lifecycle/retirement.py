"""Retires the agents of every node, or else leaves their DaemonSets as they were."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from pinfold.daemon.backoff import Backoff
from pinfold.kube.client import ApiError, Client, Object
from pinfold.kube.paths import CLAIMS
from pinfold.lifecycle.rewrite import rewrite
from pinfold.lifecycle.rules.daemon_set import is_retired_by_us, recalled, restored, retired
from pinfold.lifecycle.rules.rollout import Rollout, ready_nodes
from pinfold.lifecycle.rules.survey import Survey, named
from pinfold.model.errors import PinfoldError

_RECALL_SECONDS = 30.0


class Retirement:
    def __init__(self, client: Client, namespace: str, daemon_sets: Sequence[str]) -> None:
        self._client = client
        self._namespace = namespace
        self._names = daemon_sets

    async def run(self, timeout: float) -> Survey:
        """Gives the last look at the cluster. Raises PinfoldError."""
        try:
            return await self._retire(timeout)
        except PinfoldError as error:
            try:
                await self._call_off()
            except ApiError as failure:
                raise PinfoldError(f"{error}. Some agents may be left retiring: {failure}") from error
            raise

    async def _retire(self, timeout: float) -> Survey:
        survey = await self._survey()
        if not survey.refusal():
            for rollout in survey.rollouts:
                await rewrite(self._client, self._path(rollout.name), retired)
            # The scheduler can allocate until the last node has withdrawn its devices.
            survey = await self._until(lambda now: bool(now.refusal()) or not now.unretired(), timeout)
        if refusal := survey.refusal():
            raise PinfoldError(refusal)
        if late := survey.unretired():
            raise PinfoldError(
                f"after {timeout:g} s the agent has not retired on {named(late)}. `pinfold doctor` and the "
                "agents' logs may say why. To take longer, set the chart's value retire first"
            )
        return survey

    async def _call_off(self) -> None:
        names = [name for name in self._names if (one := await self._find(name)) and is_retired_by_us(one)]
        if not names:
            return
        for name in names:
            await rewrite(self._client, self._path(name), recalled)
        with contextlib.suppress(ApiError):  # The rest then come back at the DaemonSet's own pace.
            await self._until(
                lambda now: all(one.is_recalled() for one in now.rollouts if one.name in names),
                _RECALL_SECONDS,
            )
        for name in names:
            await rewrite(self._client, self._path(name), restored)

    async def _until(self, is_over: Callable[[Survey], bool], seconds: float) -> Survey:
        """The first survey that will do, or the last in that time."""
        now = asyncio.get_running_loop().time
        deadline, backoff = now() + seconds, Backoff(0.25, 5, factor=1.15)
        while True:
            try:
                if is_over(survey := await self._survey()) or now() >= deadline:
                    return survey
            except ApiError as error:
                is_transient = error.status in (0, 410, 429) or error.status >= 500
                if not is_transient or now() >= deadline:
                    raise
            await asyncio.sleep(min(backoff.next(), deadline - now()))

    async def _survey(self) -> Survey:
        ready = ready_nodes(await self._client.list_all("/api/v1/nodes"))
        rollouts, missing = [], []
        for name in self._names:
            if daemon_set := await self._find(name):
                rollouts.append(Rollout.of(daemon_set, await self._pods(daemon_set), ready))
            else:
                missing.append(name)
        # Last, so that it has every claim that was allocated before those agents were seen to be ready.
        return Survey(rollouts, missing, await self._client.list_all(CLAIMS))

    async def _find(self, name: str) -> Object | None:
        try:
            return await self._client.get(self._path(name))
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def _pods(self, daemon_set: Object) -> list[Object]:
        labels = daemon_set["spec"]["selector"]["matchLabels"]
        selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in labels.items())}
        pods = await self._client.list_all(f"/api/v1/namespaces/{self._namespace}/pods", selector)
        uid = daemon_set["metadata"]["uid"]
        return [
            pod for pod in pods if uid in (one["uid"] for one in pod["metadata"].get("ownerReferences", []))
        ]

    def _path(self, name: str) -> str:
        return f"/apis/apps/v1/namespaces/{self._namespace}/daemonsets/{name}"
