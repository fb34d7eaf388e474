"""The controller's rules: admission's raising, and the placeholders. No rule is written here."""

from pinfold.admission.rules.catalog import MEMORY_CLASSES, catalog_of, read_offer
from pinfold.admission.rules.holdings import holdings
from pinfold.admission.rules.raising import raise_requests
from pinfold.books.rules.placeholders import holdable, new_pod, plan, pod_name, resized
from pinfold.model.placeholder import read_placeholder
from pinfold.slices.accounts import decode_accounts
from testing.catalogs import ask
from testing.values import NODE
from tests.books.agent import NAMESPACE
from tests.books.pods import CPU, RESOURCES, Pod

_TEMPLATE = {
    "metadata": {"name": "placeholder", "uid": "template"},
    "template": {
        "metadata": {"namespace": NAMESPACE},
        "spec": {"containers": [{"name": "hold", "image": "i"}]},
    },
}
_MOST_STEPS = 6


def admit(pod, slices):
    def asked(resource, amount):
        return (
            ask(amount=amount // 1000) if resource == CPU else ask(MEMORY_CLASSES[resource], amount, "size")
        )

    claims = {
        name: {
            "devices": {"requests": [{"name": r.lower(), "exactly": asked(r, n)} for r, n in claim.items()]}
        }
        for name, claim in pod.claims.items()
    }
    catalog = catalog_of(map(read_offer, slices), {})
    pod.body = raise_requests(pod.body, claims, holdings(pod.body["spec"], claims, catalog)).pod


class Placeholders:
    def __init__(self, kubelet):
        self._kubelet = kubelet
        self._failed = []

    def hold(self, accounts):
        """Whether it had anything to do. A pod that does not fit is tried only so often."""
        withheld = {one.resource: one.withheld for one in decode_accounts(accounts)}
        has_acted = False
        for resource in RESOURCES:
            wanted = holdable(resource, withheld.get(resource, 0), self._kubelet.status()["allocatable"])
            for _ in range(_MOST_STEPS):
                if not self._step(resource, wanted):
                    break
                has_acted = True
        return has_acted

    def _step(self, resource, wanted):
        kubelet = self._kubelet
        pods = {pod.name: pod for pod in (*kubelet.pods, *self._failed) if pod.is_placeholder}
        known = [one for pod in pods.values() if (one := read_placeholder(pod.body)).resource == resource]
        steps = plan(resource, wanted, known, may_create=True)
        for gone in steps.delete:
            (self._failed.remove if gone.has_ended else kubelet.stop)(pods[gone.name])
        if steps.create is not None:
            name = pod_name(_TEMPLATE, NODE, resource, [one for one in known if one not in steps.delete])
            self._create(Pod(new_pod(_TEMPLATE, name, NODE, resource, steps.create)))
        elif steps.resize:
            # The scheduler counts a resize at once, also one that the kubelet defers.
            pod = pods[steps.resize.name]
            pod.body = resized(pod.body, resource, wanted)
            kubelet.weigh(pod)
        return steps.delete or steps.create is not None or steps.resize

    def _create(self, pod):
        pod.body["metadata"]["uid"] = pod.name
        pod.body["status"] = {"startTime": "then"}
        if objection := self._kubelet.objection(pod, self._kubelet.pods):
            pod.body["status"] |= {"phase": "Failed", "message": objection}
            self._failed.append(pod)
        elif refusal := self._kubelet.start(pod):
            raise AssertionError(f"the agent refused a placeholder: {refusal}")
