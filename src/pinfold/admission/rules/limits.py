"""How large an object may be for a review, which runs on the thread that also renews the lease."""

from collections.abc import Iterable

from pinfold.admission.rules.amounts import Object
from pinfold.admission.rules.cost import alternatives
from pinfold.admission.rules.pods import claims_of, containers, pod_of, stated
from pinfold.model.errors import PinfoldError

MOST_CLAIMS = 128  # Of a pod. Each is one read from the API server.
_WITH_PODS = ("Pod", "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob")


class TooLargeError(PinfoldError):
    """The object is not reviewed, so the webhook's failure policy decides."""


def at_most(most: int, number: int, what: str) -> None:
    if number > most:
        raise TooLargeError(f"it has over {most} {what}, which is more than Pinfold reviews; use fewer")


def check_object(item: Object) -> None:
    if item["kind"] in _WITH_PODS:
        spec = pod_of(item)["spec"]
        everyone = containers(spec)
        at_most(128, len(everyone), "containers")
        at_most(MOST_CLAIMS, len(spec.get("resourceClaims") or ()), "claims")
        at_most(512, sum(len(claims_of(one)) for one in everyone), "uses of claims")
        at_most(1024, sum(len(stated(one, "limits")) for one in everyone), "limits")
    elif item["kind"] in ("ResourceClaim", "ResourceClaimTemplate"):
        spec = item["spec"] if item["kind"] == "ResourceClaim" else item["spec"]["spec"]
        devices = spec.get("devices") or {}
        # The API server stores no more than these, so they stop only what it did not send.
        at_most(32, len(devices.get("requests") or ()), "requests")
        at_most(32, len(devices.get("constraints") or ()), "constraints")
        at_most(
            32 * 32,
            sum(len(one.get("requests") or ()) for one in devices.get("constraints") or ()),
            "constrained requests",
        )
        check_claims([spec])


def check_claims(specs: Iterable[Object]) -> None:
    requests = (one for spec in specs for one in (spec.get("devices") or {}).get("requests") or ())
    at_most(1024, sum(len(alternatives(one)) for one in requests), "requests and alternatives in claims")
