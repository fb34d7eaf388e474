"""Which pods the Eviction API would let go, by their PodDisruptionBudgets."""

from collections.abc import Iterable

from pinfold.diagnose.rules.matching import Object, matches, name_of
from pinfold.preemption.rules.pods import Pod
from pinfold.preemption.rules.victims import Allowance


class Budgets:
    def __init__(self, budgets: Iterable[Object]) -> None:
        # By namespace and one label that it requires, so that a pod is not tried against thousands.
        self._index: dict[tuple[str, tuple[str, str] | None], list[Object]] = {}
        for budget in budgets:
            if (selector := budget["spec"].get("selector")) is not None:
                label = next(iter((selector.get("matchLabels") or {}).items()), None)
                self._index.setdefault((budget["metadata"]["namespace"], label), []).append(budget)
        self._namespaces = {namespace for namespace, _ in self._index}

    def allowances(self, pods: Iterable[Pod]) -> dict[str, Allowance]:
        """By UID, for those whose eviction draws on a budget."""
        covered = (pod for pod in pods if pod.namespace in self._namespaces and pod.phase != "Pending")
        return {pod.uid: allowance for pod in covered if (allowance := self._allowance(pod))}

    def _allowance(self, pod: Pod) -> Allowance | None:
        found = [
            budget
            for label in (None, *pod.labels.items())
            for budget in self._index.get((pod.namespace, label), ())
            if matches(budget["spec"]["selector"], pod.labels)
        ]
        if not found:
            return None
        budget, status = found[0], found[0].get("status") or {}
        if len(found) > 1:  # The API server evicts no pod that has several.
            return Allowance(name_of(budget), 0)
        if not pod.is_ready and (
            budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
            or status.get("currentHealthy", 0) >= status.get("desiredHealthy", 0) > 0
        ):
            return None
        is_current = status.get("observedGeneration", 0) >= budget["metadata"].get("generation", 0)
        return Allowance(name_of(budget), status.get("disruptionsAllowed", 0) if is_current else 0)
