"""The ConfigMap that lists the other drivers whose slices are patched."""

from pinfold.kube.client import Object
from pinfold.model.device import OWN_DRIVERS

KEY = "drivers"
# A field selector for the slices of all other drivers.
NOT_OURS = {"fieldSelector": ",".join(f"spec.driver!={driver}" for driver in OWN_DRIVERS)}


def config_maps(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps"


def drivers_in(config_map: Object) -> frozenset[str]:
    return frozenset((config_map.get("data") or {}).get(KEY, "").split()).difference(OWN_DRIVERS)
