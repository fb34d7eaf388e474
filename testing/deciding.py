"""Preemption's decision on a made-up scene."""

import asyncio
import re

from pinfold.diagnose.cluster import answer
from pinfold.diagnose.rules.wants import expressions_of
from pinfold.preemption.rules.plan import decide
from pinfold.preemption.rules.preemptor import preemptor_of
from pinfold.preemption.rules.volumes import Volume

_KNOWN = {}


def preemptor_in(cluster, name):
    return preemptor_of(cluster.by_uid[name], cluster.claims, cluster.classes)


def decision(scene, name="high", cluster=None, **options):
    cluster = cluster or scene.cluster()
    preemptor, parts = preemptor_in(cluster, name), cluster.devices.parts
    expressions = expressions_of(
        [one for pod in (preemptor, *cluster.holders.values()) for one in pod.case.requests]
    )
    # The evaluator's start would be most of a test's time.
    plain = {
        one: found[1] for one in expressions if (found := re.fullmatch('device.driver == "([^"]*)"', one))
    }
    answers = {one: {part: part.pool.driver == driver for part in parts} for one, driver in plain.items()}
    answers |= asyncio.run(answer([one for one in expressions if one not in plain], parts, _KNOWN))
    volumes = [_volume(scene, one) for one in preemptor.pod.volumes if one]
    return decide(preemptor, cluster, answers, volumes, **options)


def outcome(scene, name="high", **options):
    """The node and the victims' names, or else all reasons in one text."""
    made = decision(scene, name, **options)
    if made.plan:
        return made.plan.node, {one.name for one in made.plan.victims}
    return "; ".join([made.cause, *made.nodes.values()])


def _volume(scene, name):
    def find(kind, wanted):
        return next((one for one in scene.items.get(kind, ()) if one["metadata"]["name"] == wanted), None)

    claim = find("persistentvolumeclaims", name)
    spec = claim["spec"] if claim else {}
    storage_class = find("storageclasses", spec.get("storageClassName"))
    driver = storage_class and find("csidrivers", storage_class["provisioner"])
    return Volume(name, claim, find("persistentvolumes", spec.get("volumeName")), storage_class, driver)
