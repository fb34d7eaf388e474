"""Bugs to plant in the agent, each of which the simulation must catch."""

import asyncio
import contextlib
import os
from dataclasses import dataclass
from unittest.mock import patch

from pinfold.agent.held_grants import HeldGrants
from pinfold.agent.hooks import RuntimeHooks
from pinfold.agent.publisher import Publisher
from pinfold.agent.releaser import Releaser
from pinfold.core.rules import Plan
from pinfold.host.files import Files
from pinfold.kube.informer import Informer
from pinfold.patches.source import PatchSource
from pinfold.resources.cpu import carving
from pinfold.resources.cpu.idle_pods import IdlePods
from pinfold.resources.cpu.records import CpuRecords, Recovery
from pinfold.resources.cpu.resource import CpuResource
from pinfold.resources.cpu.rules import booking, entitlement
from pinfold.resources.cpu.rules.moving import steps


@dataclass(frozen=True)
class Bug:
    owner: object
    name: str
    spoil: object  # Is called in place of the function, with the real one first.
    shown_by: tuple = ()  # If given, the only faults of its runs, which shortens the search.

    @contextlib.contextmanager
    def planted(self):
        real = getattr(self.owner, self.name)
        with patch.object(self.owner, self.name, lambda *args, **named: self.spoil(real, *args, **named)):
            yield


async def _write_behind(_, held, write):
    asyncio.get_running_loop().run_in_executor(held._thread, write)


def _write_in_place(_, files, path, content):
    with files._opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
        files._write_all(descriptor, content)


def _write_directly(_, __, path, content):
    path.write_bytes(content)


def _forget_oldest_grant(grant_claim, machine, offer, node, others, *rest):
    return grant_claim(machine, offer, node, list(others)[1:], *rest)


def _keep_version(note_failure, informer, error):
    version = informer._version
    note_failure(informer, error)
    informer._version = version if getattr(error, "status", None) == 410 else None


async def _republish(follow, publisher):
    async def now_and_then():
        while True:
            await asyncio.sleep(5)
            for name, item in list(publisher._informer.objects.items()):
                with contextlib.suppress(Exception):
                    await publisher._client.update(f"/apis/resource.k8s.io/v1/resourceslices/{name}", item)

    await asyncio.gather(follow(publisher), now_and_then())


def _parse_carelessly(parse, source, name):
    parse(source, name)
    if name in source._patches.objects and name not in source._parsed:
        source._parsed.clear()


def _ignore_carving(carved, node, asked):
    return carved(node, type(asked)())


def _only_pretend(_, pods, write):
    pods._present = lambda _: None


async def _do_nothing(*_):
    pass


_MOVING = ("drain under a relocatable claim", "slow thread")
BUGS = {
    "ledger-after-reply": Bug(HeldGrants, "_write", _write_behind),
    "placement-ignores-grant": Bug(booking, "grant_claim", _forget_oldest_grant),
    "write-in-place": Bug(Files, "replace", _write_in_place, ("crash",)),
    "write-around-files": Bug(Files, "replace", _write_directly),
    "no-relist-after-410": Bug(Informer, "_note_failure", _keep_version, ("watch expired",)),
    "pool-not-in-reply": Bug(RuntimeHooks, "create_container", lambda real, *args: (real(*args)[0], [])),
    "idle-republish": Bug(Publisher, "_follow", _republish),
    "ledger-not-recovered": Bug(CpuRecords, "recover", lambda *_: Recovery([], []), ("agent killed",)),
    "no-audit": Bug(CpuResource, "plan", lambda *_: Plan()),
    "abandoned-claims-stay": Bug(Releaser, "_release_abandoned", _do_nothing, ("lost unprepare",)),
    "token-unchecked": Bug(entitlement, "is_token", lambda *_: True, ("forged token",)),
    "bad-patch-drops-all": Bug(PatchSource, "_parse", _parse_carelessly, ("bad patch", "patch changed")),
    "offline-cpu-granted": Bug(carving, "carved", _ignore_carving, ("patch changed",)),
    "move-lets-go-early": Bug(steps, "switched", lambda real, grant: steps.finished(real(grant)), _MOVING),
    "lent-before-idle": Bug(IdlePods, "write", _only_pretend),
}
