"""The edits that retire the agents of a DaemonSet, and those that call it off."""

import json
from copy import deepcopy
from typing import Any

Object = dict[str, Any]

_VARIABLE = "PINFOLD_RETIRE"
_RETIRE = {"name": _VARIABLE, "value": "true"}
# What we changed. It is on the object, so that a run can undo what an interrupted one did.
_UNDO = "pinfold.dev/before-retirement"
# With it, a rollout waits for the controller, and a broken one is a common reason to uninstall.
_HOLD = "topologySpreadConstraints"
# Node by node, a large cluster would outlast Helm's timeout. No claim is left to be careful of.
_ALL_AT_ONCE = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}


def is_retiring(pod_spec: Object) -> bool:
    return not _yet_to_retire(pod_spec)


def requires_plugin(pod_spec: Object) -> bool:
    return any(
        "--require-plugin" in one.get("args", []) and _RETIRE not in one.get("env", [])
        for one in pod_spec.get("initContainers", [])
    )


def is_retired_by_us(daemon_set: Object) -> bool:
    return _UNDO in daemon_set["metadata"].get("annotations", {})


def retired(daemon_set: Object) -> Object:
    """One that was retired by hand stays as it is."""
    edited = deepcopy(daemon_set)
    spec = edited["spec"]
    if containers := _yet_to_retire(spec["template"]["spec"]):
        for container in containers:
            container["env"] = [*_other_variables(container), dict(_RETIRE)]
        undo = {"containers": [one["name"] for one in containers], "updateStrategy": spec["updateStrategy"]}
        undo[_HOLD] = spec["template"]["spec"].pop(_HOLD, None)
        edited["metadata"].setdefault("annotations", {}).setdefault(_UNDO, json.dumps(undo))
        spec["updateStrategy"] = deepcopy(_ALL_AT_ONCE)
    return edited


def recalled(daemon_set: Object) -> Object:
    """With its former pods, which are to come back as fast as they went."""
    edited = deepcopy(daemon_set)
    if is_retired_by_us(edited):
        undo = json.loads(edited["metadata"]["annotations"][_UNDO])
        pod_spec = edited["spec"]["template"]["spec"]
        if undo.get(_HOLD):
            pod_spec[_HOLD] = undo[_HOLD]
        for container in _containers(pod_spec):
            if container["name"] in undo["containers"]:
                container["env"] = _other_variables(container)
                if not container["env"]:
                    del container["env"]
    return edited


def restored(daemon_set: Object) -> Object:
    """As it was before `retired`."""
    edited = recalled(daemon_set)
    if is_retired_by_us(edited):
        undo = json.loads(edited["metadata"]["annotations"].pop(_UNDO))
        edited["spec"]["updateStrategy"] = undo["updateStrategy"]
    return edited


def _yet_to_retire(pod_spec: Object) -> list[Object]:
    def must_be_told(container: Object) -> bool:
        args = container.get("args", [])
        return "--retire" not in args if container["name"] == "agent" else "--require-plugin" in args

    return [one for one in _containers(pod_spec) if must_be_told(one) and _RETIRE not in one.get("env", [])]


def _containers(pod_spec: Object) -> list[Object]:
    return [*pod_spec.get("initContainers", []), *pod_spec["containers"]]


def _other_variables(container: Object) -> list[Object]:
    return [one for one in container.get("env", []) if one["name"] != _VARIABLE]
