"""Wires the webhooks that are on, and the leader's duties that go with them."""

import asyncio
from functools import partial

from pinfold.admission.arrivals import Arrivals
from pinfold.admission.cover_review import cover_reviews
from pinfold.admission.inventory import Inventory
from pinfold.admission.pin_review import review_pinning
from pinfold.admission.pod_claims import PodClaims
from pinfold.admission.quota_review import quota_reviews
from pinfold.admission.quotas import Counting, Enforcing, read_usage
from pinfold.admission.reviews import ROOM, Review
from pinfold.admission.templates import Templating
from pinfold.admission.webhook import Webhook
from pinfold.config.programs import AdmissionConfig, ControllerConfig
from pinfold.controller.claim_reviews import claim_reviews
from pinfold.controller.metrics import ControllerMetrics
from pinfold.controller.slice_review import review_slice
from pinfold.daemon.supervisor import Loop
from pinfold.kube.client import Client
from pinfold.kube.informer import Informer
from pinfold.patches.rewriting import Rewriting


class Admitting:
    def __init__(
        self,
        client: Client,
        config: ControllerConfig,
        admission: AdmissionConfig,
        inventory: Inventory,
        metrics: ControllerMetrics,
    ) -> None:
        self._client = client
        self._namespace = config.namespace
        self._admission = admission
        self._results = metrics.reconciles
        self._inventory = inventory
        self._webhook = Webhook(client, config, admission, metrics.admission)
        self.read_usage = partial(read_usage, client, self._inventory) if admission.quotas else None

    @property
    def problem(self) -> str | None:
        return self._webhook.problem or self._inventory.problem

    async def run(self, review_room: Review | None = None, rewriting: Rewriting | None = None) -> None:
        client, admission, inventory = self._client, self._admission, self._inventory
        async with asyncio.TaskGroup() as tasks:
            claims = PodClaims(client, inventory, pins=admission.pin)
            reviews = claim_reviews() | cover_reviews(admission.cover, inventory, claims)
            if review_room:
                reviews[ROOM] = review_room
            if rewriting:
                reviews["slices"] = partial(review_slice, rewriting)
            if admission.pin:
                reviews["pin"] = partial(review_pinning, claims)
            if admission.quotas:
                arrivals = Arrivals(client, self._namespace, admission.name, tasks)
                reviews |= quota_reviews(Enforcing(client, inventory, arrivals, tasks), inventory, claims)
            await self._webhook.run(reviews)

    def duties(self, claims: Informer) -> dict[str, Loop]:
        duties: dict[str, Loop] = {}
        if self._admission.pin:
            duties["templates"] = Templating(self._client, self._results).run
        if self._admission.quotas:
            duties["quota"] = Counting(self._client, self._inventory, claims, self._results).run
        return duties
