"""How large an object may be for a review, which runs on the thread that also renews the lease."""

from collections.abc import Iterable

from pinfold.admission.rules.amounts import Object
from pinfold.admission.rules.cost import alternatives
from pinfold.admission.rules.pods import claims_of, containers, pod_of, stated
from pinfold.model.errors import PinfoldError

MOST_CLAIMS = 128  # Of a pod. Each is one read from the API server.
_MOST_PARAMETER_BYTES = 1 << 20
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
    elif item["kind"] == "ResourceClaim":
        _check_claim(item["spec"])
    elif item["kind"] == "ResourceClaimTemplate":
        _check_claim(item["spec"]["spec"])
    else:
        at_most(_MOST_PARAMETER_BYTES, len(repr(item.get("spec"))), "bytes")


def check_claims(specs: Iterable[Object]) -> None:
    at_most(1024, sum(map(_asks, specs)), "requests and alternatives in claims")


def _asks(spec: Object) -> int:
    return sum(len(alternatives(one)) for one in (spec.get("devices") or {}).get("requests") or ())


def _check_claim(spec: Object) -> None:
    devices = spec.get("devices") or {}
    constraints = devices.get("constraints") or ()
    # The API server stores no more than these, so they stop only what it would refuse.
    at_most(32, len(devices.get("requests") or ()), "requests")
    at_most(32 * 8, _asks(spec), "alternatives")
    at_most(32, len(constraints), "constraints")
    at_most(32 * 32, sum(len(one.get("requests") or ()) for one in constraints), "constrained requests")
    # They are parsed for each request.
    size = len(repr(devices.get("config"))) * max(_asks(spec), 1)
    at_most(_MOST_PARAMETER_BYTES, size, "bytes of parameters for its requests")
