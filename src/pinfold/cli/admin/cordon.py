"""`pinfold cordon`, `drain` and `uncordon`, and the flags that say which devices they are about."""

import hashlib
import json
from dataclasses import dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from pinfold.cli.connect import CURRENT_CLUSTER, Connection
from pinfold.cli.names import bare_nodes
from pinfold.model.device import OFFLINE
from pinfold.model.errors import InputError
from pinfold.patches.rules.parse import PatchError, parse_patch
from pinfold.patches.rules.patch import API_VERSION, KIND, MADE_BY_CORDON, NO_EXECUTE, NO_SCHEDULE

Node = Annotated[str, Parameter(help="The node's name.", completer=bare_nodes)]
Reason = Annotated[str, Parameter(metavar="WORD", help="Why. A test pod can tolerate exactly this.")]
DryRun = Annotated[bool, Parameter(help="Only list what it would affect.")]

_FLAGS = {
    "nodeName": "NODE",
    "driver": "--driver",
    "device": "--device",
    "deviceClassName": "--class",
    "selectors": "--selector",
    "cpus": "--cpus",
    OFFLINE: "--reason",
}


@Parameter(name="*", group="Devices (default: all of the node's)")
@dataclass(frozen=True)
class Target:
    driver: Annotated[str | None, Parameter(metavar="NAME", help="Such as dra.cpu.")] = None
    device: Annotated[str | None, Parameter(metavar="NAME", help="Such as cpudevnuma001.")] = None
    device_class: Annotated[str | None, Parameter(name="--class", metavar="NAME", help="A DeviceClass.")] = (
        None
    )
    selector: Annotated[str | None, Parameter(metavar="CEL", help="A device selector.")] = None
    cpus: Annotated[str | None, Parameter(metavar="LIST", help="Only these CPUs, such as 17 or 0-3,8.")] = (
        None
    )

    def patch(self, node: str, reason: str, effect: str) -> dict[str, Any]:
        """The same devices and reason give the same name, whatever the effect. Raises InputError."""
        given = {
            "nodeName": node,
            "driver": self.driver,
            "device": self.device,
            "deviceClassName": self.device_class,
            "selectors": None if self.selector is None else [{"cel": {"expression": self.selector}}],
            "cpus": self.cpus,
        }
        chosen = {key: value for key, value in given.items() if value is not None}
        devices = {"filter": chosen, "attributes": {OFFLINE: {"string": reason}}, "offlineEffect": effect}
        try:
            cpus = parse_patch({"metadata": {"name": "cordon"}, "spec": {"devices": devices}}).filter.cpus
        except PatchError as error:
            flag = next(_FLAGS[part] for part in error.path if isinstance(part, str) and part in _FLAGS)
            raise InputError(f"{flag}: {error.cause.replace('filter.', '--')}") from None
        if cpus is not None:
            chosen["cpus"] = str(cpus)
        digest = hashlib.sha256(json.dumps([chosen, reason], sort_keys=True).encode()).hexdigest()[:8]
        metadata = {"name": f"cordon-{node[:200].rstrip('.-')}-{digest}", "labels": {MADE_BY_CORDON: "true"}}
        return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "spec": {"devices": devices}}


ALL_DEVICES = Target()


def cordon(
    node: Node,
    /,
    *,
    target: Target = ALL_DEVICES,
    reason: Reason = "maintenance",
    dry_run: DryRun = False,
    cluster: Connection = CURRENT_CLUSTER,
) -> None:
    body = target.patch(node, reason, NO_SCHEDULE)
    from pinfold.cli.admin.offline import cordon_devices

    cluster.run(lambda client: cordon_devices(client, body, dry_run=dry_run))


def drain(
    node: Node,
    /,
    *,
    target: Target = ALL_DEVICES,
    reason: Reason = "maintenance",
    dry_run: DryRun = False,
    timeout: Annotated[
        float, Parameter(metavar="SECONDS", help="How long to wait for the pods to go.")
    ] = 300,
    cluster: Connection = CURRENT_CLUSTER,
) -> None:
    if not timeout >= 0:
        raise InputError(f"--timeout {timeout:g} is no time; write 0 or more seconds")
    body = target.patch(node, reason, NO_EXECUTE)
    from pinfold.cli.admin.offline import drain_devices

    cluster.run(lambda client: drain_devices(client, body, dry_run=dry_run, timeout=timeout))


def uncordon(
    node: Node,
    /,
    *,
    target: Target = ALL_DEVICES,
    reason: Annotated[str | None, Parameter(metavar="WORD", help="Only this one. Default: all.")] = None,
    dry_run: DryRun = False,
    cluster: Connection = CURRENT_CLUSTER,
) -> None:
    body = target.patch(node, "any" if reason is None else reason, NO_SCHEDULE)
    from pinfold.cli.admin.offline import uncordon_devices

    chosen = body["spec"]["devices"]["filter"]
    cluster.run(lambda client: uncordon_devices(client, chosen, reason, dry_run=dry_run))
