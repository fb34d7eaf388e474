"""The webhooks for claims and their templates."""

from pinfold.admission.reviews import Review


def claim_reviews() -> dict[str, Review]:
    return {}
