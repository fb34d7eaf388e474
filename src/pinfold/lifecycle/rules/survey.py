"""One look at the cluster, and what it means for an uninstall."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from pinfold.lifecycle.rules.claims import holders, waiting_pods
from pinfold.lifecycle.rules.rollout import Rollout

_MOST_NAMED = 50


@dataclass(frozen=True)
class Survey:
    rollouts: Sequence[Rollout]
    missing: Sequence[str]  # DaemonSets.
    claims: Sequence[dict[str, Any]]

    def refusal(self) -> str | None:
        # Nothing tells which nodes a missing DaemonSet had.
        nodes = None if self.missing else {node for one in self.rollouts for node in one.pods}
        if pods := holders(self.claims, nodes):
            return (
                f"{len(pods)} pod(s) still hold claims: {named(pods)}. They could not end without the "
                "agents, so delete them first. Turn admission.pinPods off before that, if it is on"
            )
        if stranded := [node for one in self.rollouts for node in one.stranded()]:
            return (
                f"containerd requires the agent on {len(stranded)} node(s) that are down: {named(stranded)}. "
                "They would start no container again, so bring them back or delete their Nodes first"
            )
        return None

    def unretired(self) -> list[str]:
        return [node for one in self.rollouts for node in one.unretired()]

    def warnings(self) -> list[str]:
        """What a retirement that is over could not put right."""
        down = [node for one in self.rollouts for node in one.down]
        confined = "keep their last CPUs until they restart"
        found = (
            (self.missing, f"These DaemonSets are missing. Unless they had retired, containers {confined}"),
            (down, f"These nodes are down, and were passed over. Their containers {confined}"),
            (
                waiting_pods(self.claims),
                "These pods wait for claims that Pinfold will not serve. Delete them",
            ),
        )
        return [f"{text}: {named(names)}" for names, text in found if names]


def named(names: Iterable[str]) -> str:
    ordered = sorted(names)
    more = f" and {len(ordered) - _MOST_NAMED} more" if len(ordered) > _MOST_NAMED else ""
    return ", ".join(ordered[:_MOST_NAMED]) + more
