"""The reviews, called as functions."""

from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

from pinfold.admission.cover_review import cover_reviews
from pinfold.admission.inventory import Inventory
from pinfold.admission.pin_review import review_pinning
from pinfold.admission.pod_claims import PodClaims
from pinfold.config.programs import Cover
from pinfold.kube.paths import DRA
from testing.waiting import running

TEMPLATES = f"{DRA}/namespaces/team/resourceclaimtemplates"


@asynccontextmanager
async def reviewing(client, *, pin=False, cover=Cover.OFF):
    inventory = Inventory(client)
    async with running(inventory.run()):
        claims = PodClaims(client, inventory, pins=pin)
        yield SimpleNamespace(pin=partial(review_pinning, claims), **cover_reviews(cover, inventory, claims))


def request(item, kind="Pod", **fields):
    return {"uid": "u", "namespace": "team", "object": item | {"kind": kind}, **fields}
