"""A trial as API objects. Its Job has a deadline and owns the rest, so all goes even if nobody tidies up."""

import json
from dataclasses import asdict
from pathlib import PurePosixPath

from pinfold.diagnose.rules.amounts import exact
from pinfold.diagnose.rules.matching import Object, dig, name_of
from pinfold.model.errors import PinfoldError
from pinfold.selftest.rules.reading import RESCTRL_MOUNT
from pinfold.selftest.rules.trials import Trial

LABEL = "pinfold.dev/selftest"  # Its value is the trial's name.
PROBE = "probe"
KEPT_SECONDS = 30  # After a Job has ended.
_DEADLINE_MARGIN = 5  # The command gives up first, and can still say why.
_RESCTRL_FLAG = "--resctrl-dir="
_CONFINED = {
    "runAsNonRoot": True,
    "runAsUser": 65534,
    "runAsGroup": 65534,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def priority_class(agent: Object) -> str:
    """The chart's, which is below every workload and never preempts."""
    return f"{agent['spec'].get('serviceAccountName', 'default')}-selftest"


def job_for(trial: Trial, name: str, agent: Object, timeout: int) -> Object:
    labels = {LABEL: name}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": timeout + _DEADLINE_MARGIN,
            "ttlSecondsAfterFinished": KEPT_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": _pod(trial, name, agent)},
        },
    }


def claim_for(trial: Trial, job: Object) -> Object:
    name = job["metadata"]["name"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    devices = {"requests": trial.requests, "constraints": trial.constraints, "config": trial.configs}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "labels": {LABEL: name}, "ownerReferences": [owner]},
        "spec": {"devices": devices},
    }


def _pod(trial: Trial, name: str, agent: Object) -> Object:
    own = _container_of(agent)
    requests = {resource: exact(amount) for resource, amount in trial.amounts.items()}
    limits = {resource: text for resource, text in requests.items() if resource.startswith("hugepages-")}
    reads_resctrl = trial.task.kind == "cache"
    probe = {
        "name": PROBE,
        "image": own["image"],
        "imagePullPolicy": "Never" if own.get("imagePullPolicy") == "Never" else "IfNotPresent",
        "command": ["python3", "-m", "pinfold.selftest.probe", json.dumps(asdict(trial.task))],
        "resources": {"claims": [{"name": "trial"}], "requests": requests, "limits": limits},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": _CONFINED,
        "volumeMounts": [{"name": "resctrl", "mountPath": RESCTRL_MOUNT, "readOnly": True}] * reads_resctrl,
    }
    # Not `nodeName`, which would pass the scheduler by.
    here = {"key": "metadata.name", "operator": "In", "values": [agent["spec"]["nodeName"]]}
    required = {"nodeSelectorTerms": [{"matchFields": [here]}]}
    return {
        "containers": [probe],
        "resourceClaims": [{"name": "trial", "resourceClaimName": name}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": priority_class(agent),
        "preemptionPolicy": "Never",  # Admission then refuses the pod, should the class say otherwise.
        "hostPID": bool(trial.cpus),  # To see who else may run on them.
        "volumes": [{"name": "resctrl", "hostPath": _resctrl_of(agent)}] if reads_resctrl else [],
        "imagePullSecrets": agent["spec"].get("imagePullSecrets") or [],
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }


def _container_of(agent: Object) -> Object:
    containers: list[Object] = agent["spec"]["containers"]
    return next((one for one in containers if one["name"] == "agent"), containers[0])


def _resctrl_of(agent: Object) -> Object:
    """The agent mounts the directory above it."""
    volumes = {one["name"]: dig(one, "hostPath", "path") for one in agent["spec"].get("volumes") or ()}
    flags = [one for one in _container_of(agent).get("args") or () if one.startswith(_RESCTRL_FLAG)]
    if not (volumes.get("resctrl") and flags):
        raise PinfoldError(
            f"{name_of(agent)} does not show where the node has resctrl; "
            "turn cache claims on in the chart's `config`, and not by a flag"
        )
    return {
        "path": str(PurePosixPath(volumes["resctrl"], PurePosixPath(flags[-1]).name)),
        "type": "Directory",
    }
