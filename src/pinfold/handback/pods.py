"""The controller's part."""

from prometheus_client import Counter

from pinfold.kube.client import Client
from pinfold.kube.informer import Informer


class HandingBack:
    def __init__(self, client: Client, claims: Informer, results: Counter) -> None:
        self._claims = claims

    async def run(self) -> None:
        await self._claims.synced.wait()
