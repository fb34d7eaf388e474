"""The webhooks that hold a pod's requests to its claims."""

from functools import partial

from pinfold.admission.inventory import Inventory
from pinfold.admission.pod_claims import Claims, PodClaims
from pinfold.admission.reviews import Admitted, Review
from pinfold.admission.rules.amounts import RefusedError
from pinfold.admission.rules.cover import shortfalls
from pinfold.admission.rules.holdings import Holding, holdings
from pinfold.admission.rules.pods import containers, keeps_its_pods, pod_of, stated
from pinfold.admission.rules.raising import patch_for, raise_requests, resize_problems
from pinfold.config.programs import Cover
from pinfold.kube.client import Object
from pinfold.model.errors import InputError

_POD_GROUP_VERSIONS = ("v1beta1", "v1alpha2")


def cover_reviews(cover: Cover, inventory: Inventory, pod_claims: PodClaims) -> dict[str, Review]:
    if cover is Cover.RAISE:
        raising = _Raising(inventory, pod_claims)
        return {"raise": raising.create, "resize": raising.resize}
    return {} if cover is Cover.OFF else {"cover": partial(_check, cover, inventory, pod_claims)}


async def _check(cover: Cover, inventory: Inventory, pod_claims: PodClaims, request: Object) -> Admitted:
    if keeps_its_pods(request):
        return Admitted()
    spec, claims = await pod_claims.as_it_will_run(request)
    problems = shortfalls(spec, claims, await inventory.catalog())
    # A LimitRange or a webhook may yet add to the requests in a workload's template.
    if problems and cover is Cover.DENY and request["object"]["kind"] == "Pod":
        raise RefusedError(". Also, ".join(problems))
    unchecked = [
        f"claim {name} does not exist yet, so no requests were checked for it"
        for name in _missing(spec, claims)
    ]
    return Admitted(problems + unchecked)


def _missing(spec: Object, claims: dict[str, Object]) -> list[str]:
    return [one["name"] for one in spec.get("resourceClaims") or () if one["name"] not in claims]


class _Raising:
    def __init__(self, inventory: Inventory, pod_claims: PodClaims) -> None:
        self._inventory = inventory
        self._pod_claims = pod_claims

    async def create(self, request: Object) -> Admitted:
        """Never refuses."""
        namespace, pod = request["namespace"], request["object"]
        try:
            spec, claims, held = await self._read(request)
            raised = raise_requests(pod, claims, held)
            # A LimitRange's maximum or ratio admits only pods that have limits.
            if raised.pod["spec"] != spec and any(stated(one, "limits") for one in (spec, *containers(spec))):
                ranges = await self._pod_claims.list_all(f"/api/v1/namespaces/{namespace}/limitranges")
                limits = [entry for one in ranges for entry in one["spec"].get("limits") or ()]
                raised = raise_requests(pod, claims, held, limits)
        except InputError as error:
            return Admitted([f"no requests were raised to cover the pod's claims: {error}"])
        unknown = [
            f"claim {name} does not exist yet, so no requests were raised for it; create claims and "
            "templates before their pods"
            for name in _missing(spec, claims)
        ]
        return Admitted(raised.warnings + unknown, patch_for(pod, raised.pod))

    async def resize(self, request: Object) -> Admitted:
        spec, _, held = await self._read(request)
        if problems := resize_problems(request["oldObject"]["spec"], spec, held):
            raise RefusedError(". Also, ".join(problems))
        return Admitted()

    async def _read(self, request: Object) -> tuple[Object, dict[str, Object], list[Holding]]:
        """The pod's spec, those of its claims, and what its requests must cover."""
        namespace, pod = request["namespace"], pod_of(request["object"])
        claims = await self._pod_claims.read(namespace, pod["spec"], pod.get("status"))
        return pod["spec"], claims.specs, await self._held(namespace, pod["spec"], claims)

    async def _held(self, namespace: str, spec: Object, claims: Claims) -> list[Holding]:
        """Counted once for each of its pods, a shared claim could keep them from fitting its one node."""
        catalog = await self._inventory.catalog()
        if not holdings(spec, claims.specs, catalog):  # Other drivers' pods wait for no further request.
            return []
        of_group, own = await self._group_claims(namespace, spec), dict(claims.specs)
        for entry in spec.get("resourceClaims") or ():
            if entry in of_group or entry["name"] in claims.shared:
                own.pop(entry["name"], None)
        return holdings(spec, own, catalog)

    async def _group_claims(self, namespace: str, spec: Object) -> list[Object]:
        if not (name := (spec.get("schedulingGroup") or {}).get("podGroupName")):
            return []
        for version in _POD_GROUP_VERSIONS:
            if group := await self._pod_claims.find(
                f"/apis/scheduling.k8s.io/{version}", namespace, "podgroups", name
            ):
                return list(group["spec"].get("resourceClaims") or ())
        return list(spec.get("resourceClaims") or ())  # A group that is yet to come may have any of them.
