"""What `cordon`, `drain` and `uncordon` do in the cluster: each keeps or deletes a ResourceSlicePatch."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pinfold.cli.admin.affected import Scope, User, answers, claims_in_use, node_slices, scope_of, users_of
from pinfold.cli.output import counted, print_table, say, shell_word
from pinfold.kube.client import ApiError, Client, Object
from pinfold.model.device import CPU_DRIVER, OFFLINE, OWN_DRIVERS
from pinfold.model.errors import InputError, PinfoldError
from pinfold.patches.rules.parse import PatchError, parse_patch
from pinfold.patches.rules.patch import MADE_BY_CORDON, NO_EXECUTE, PATCHES, Patch
from pinfold.patches.rules.report import Entry, read_report

ANSWER_SECONDS = 30.0
_ANSWER_POLL_SECONDS, _DRAIN_POLL_SECONDS = 0.2, 1.0
_REMIND_SECONDS = 15.0
_NO_MATCH = "no device of {node} matches; look up their names and attributes in its ResourceSlices"


async def cordon_devices(client: Client, body: Object, *, dry_run: bool) -> None:
    users, _ = await _take_offline(client, body, dry_run=dry_run)
    _print_users(users, evicting=False)


async def drain_devices(client: Client, body: Object, *, dry_run: bool, timeout: float) -> None:
    users, patch = await _take_offline(client, body, dry_run=dry_run)
    _print_users(users, evicting=True)
    if not dry_run:
        leaving = {user.uid: user for user in users if user.moving_claim}
        leaving |= {user.uid: user for user in users if user.grace is not None and not user.moving_claim}
        await _wait_until_gone(client, patch, list(leaving.values()), timeout)
        staying = len({user.uid for user in users} - leaving.keys())
        say("Drained" + (f", but for {counted(staying, 'tolerating pod')}." if staying else "."))


async def uncordon_devices(
    client: Client, chosen: Mapping[str, Any], reason: str | None, *, dry_run: bool
) -> None:
    node = chosen["nodeName"]
    with _needing_the_crd():
        items = await client.list_all(PATCHES)
    ours = [
        (item, patch)
        for item in items
        if MADE_BY_CORDON in (item["metadata"].get("labels") or {})
        and (patch := _parsed(item))
        and patch.filter.node_name == node
    ]
    ended = [
        patch
        for item, patch in ours
        if all(item["spec"]["devices"]["filter"].get(key) == value for key, value in chosen.items())
        and (reason is None or reason in _reasons(patch))
    ]
    if ours and not ended:
        made = "; ".join(_flags(patch) for _, patch in ours)
        raise InputError(f"no cordon of {node} has these flags; give none, or those of one of: {made}")
    slices = await node_slices(client, node)
    if not ended and not slices:
        raise InputError(f"{node} has neither a cordon nor devices; check the name with `kubectl get nodes`")
    for patch in ended:
        if not dry_run:
            await _delete(client, patch)
        say(f"{'Would uncordon' if dry_run else 'Uncordoned'} {node} {_flags(patch)}")
    if not ended:
        say(f"{node} has no cordon.")
    entries = [entry for item in slices for entry in read_report(item).patches.items()]
    applied = {uid for uid, entry in entries if entry.devices}
    for other in filter(None, map(_parsed, items)):
        here = other.uid in applied or other.filter.node_name == node
        if here and other not in ended and not other.dry_run and (reasons := _reasons(other)):
            say(f"Still offline ({', '.join(reasons)}) by ResourceSlicePatch {other.name}")


async def _take_offline(client: Client, body: Object, *, dry_run: bool) -> tuple[list[User], Patch]:
    patch = parse_patch(body)
    node = patch.filter.node_name
    scope = await scope_of(client, patch)
    entries: dict[str, Entry] = {}
    if not (scope.devices or scope.agents):
        raise InputError(_NO_MATCH.format(node=node))
    before = await claims_in_use(client, node, scope)
    stored = patch
    if not dry_run:
        stored, is_new = await _store(client, body)
        entries, count = await _confirmed(client, stored, scope)
    elif scope.by_cpus or not scope.devices:
        entries, count = await _ask_the_agent(client, body, scope)
    else:
        count = len(scope.devices)
    if not count and not any(entry.cpus for entry in entries.values()):
        if not dry_run and is_new:
            await _delete(client, stored)
        raise InputError(
            f"{node} has none of the CPUs {patch.filter.cpus} online, or not in these devices; correct --cpus"
            if patch.filter.cpus
            else _NO_MATCH.format(node=node)
        )
    cpus = next((entry.cpus for entry in entries.values() if entry.cpus), patch.filter.cpus)
    what = f"CPU {cpus}" if patch.filter.cpus else counted(count, "device")
    tail = "(dry run)" if dry_run else f"by ResourceSlicePatch {patch.name}"
    say(f"{node}: {what} offline for {patch.taints[0].value} {tail}")
    after = [] if dry_run else await claims_in_use(client, node, scope)
    return users_of(before, after, patch, scope, entries), stored


async def _store(client: Client, body: Object) -> tuple[Patch, bool]:
    """The patch as it is stored, and whether it is new. A cordon does not call off a drain."""
    try:
        with _needing_the_crd():
            return parse_patch(await client.create(PATCHES, body)), True
    except ApiError as error:
        if error.status != 409:
            raise
    path = f"{PATCHES}/{body['metadata']['name']}"
    if body["spec"]["devices"]["offlineEffect"] == NO_EXECUTE:
        return parse_patch(await client.patch(path, {"spec": body["spec"]})), False
    return parse_patch(await client.get(path)), False


async def _ask_the_agent(client: Client, body: Object, scope: Scope) -> tuple[dict[str, Entry], int]:
    """By a patch that agents answer and do not apply."""
    question = body | {"metadata": {"generateName": "dry-run-"}, "spec": body["spec"] | {"dryRun": True}}
    with _needing_the_crd():
        stored = parse_patch(await client.create(PATCHES, question))
    try:
        return await _confirmed(client, stored, scope)
    finally:
        await _delete(client, stored)


async def _confirmed(client: Client, patch: Patch, scope: Scope) -> tuple[dict[str, Entry], int]:
    """Waits for all who must act on the patch. Gives the agent's answers, and the number of devices."""
    stays = "" if patch.dry_run else f". ResourceSlicePatch {patch.name} stays until `pinfold uncordon`"
    deadline = time.monotonic() + ANSWER_SECONDS
    while True:
        entries = await answers(client, patch)
        status = (
            (await client.get(f"{PATCHES}/{patch.name}")).get("status") or {} if scope.has_foreign else {}
        )
        current = status.get("observedGeneration") == patch.generation
        refusals = [entry.refusal for entry in entries.values() if entry.refusal]
        refusals += [one["message"] for one in status.get("refusals") or () if current]
        if refusals:
            raise PinfoldError(f"refused, at least in part: {refusals[0]}{stays}")
        agent_has_answered = scope.agents <= entries.keys()
        if agent_has_answered and (current or not scope.has_foreign):
            foreign = sum(driver not in OWN_DRIVERS for driver, _, _ in scope.devices)
            return entries, foreign + sum(entry.devices for entry in entries.values())
        if time.monotonic() > deadline:
            who = "the controller" if agent_has_answered else f"the agent of {patch.filter.node_name}"
            raise PinfoldError(f"{who} has not answered in {ANSWER_SECONDS:g} s; check that it runs{stays}")
        await asyncio.sleep(_ANSWER_POLL_SECONDS)


async def _wait_until_gone(client: Client, patch: Patch, users: list[User], timeout: float) -> None:
    total, began = len(users), time.monotonic()
    reminded = began
    while users:
        is_moving = any(user.moving_claim for user in users)
        entry = (await answers(client, patch)).get(CPU_DRIVER) if is_moving else None
        for user in list(users):
            is_gone = await _is_gone(client, user)
            if is_gone or (user.moving_claim and entry and user.moving_claim not in entry.claims):
                users.remove(user)
                news = "is gone" if is_gone else "has moved"
                say(f"{user.namespace}/{user.pod} {news} ({total - len(users)} of {total})")
        if not users:
            return
        names = ", ".join(f"{user.namespace}/{user.pod}" for user in users[:5])
        waiting = f"{counted(len(users), 'pod')} ({names}{', ...' if len(users) > 5 else ''})"
        if time.monotonic() - began >= timeout:
            raise PinfoldError(
                f"after {timeout:g} s the devices still have {waiting}, and evictions go on; see the pods' "
                "events for a disruption budget or a toleration, and check that the controller runs"
            )
        if time.monotonic() - reminded >= _REMIND_SECONDS:
            reminded = time.monotonic()
            say(f"Waiting for {waiting}")
        await asyncio.sleep(_DRAIN_POLL_SECONDS)


async def _is_gone(client: Client, user: User) -> bool:
    try:
        pod = await client.get(f"/api/v1/namespaces/{user.namespace}/pods/{user.pod}")
    except ApiError as error:
        if error.status != 404:
            raise
        return True
    metadata = pod["metadata"]
    has_ended = (pod.get("status") or {}).get("phase") in ("Succeeded", "Failed")
    # The kubelet reports the end first and deletes next. Only a finalizer could make that a long wait.
    is_about_to_go = "deletionTimestamp" in metadata and not metadata.get("finalizers")
    return metadata["uid"] != user.uid or (has_ended and not is_about_to_go)


async def _delete(client: Client, patch: Patch) -> None:
    try:
        await client.delete(f"{PATCHES}/{patch.name}", uid=patch.uid)
    except ApiError as error:
        if error.status != 404:
            raise


@contextlib.contextmanager
def _needing_the_crd() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status == 404:
            raise PinfoldError(
                "the cluster does not know ResourceSlicePatches; apply the files in the chart's crds/ folder"
            ) from error
        raise


def _print_users(users: Sequence[User], *, evicting: bool) -> None:
    def fate(user: User) -> str:
        if not evicting:
            return "stays"
        if user.moving_claim:
            return "moved"
        if user.grace is None:
            return "stays: tolerates it"
        return f"evicted after {user.grace} s" if user.grace else "evicted"

    if not users:
        say("No pod is affected.")
        return
    rows = [(user.namespace, user.pod, user.claim, ",".join(user.devices), fate(user)) for user in users]
    print_table(("NAMESPACE", "POD", "CLAIM", "DEVICES", "OUTCOME"), rows)


def _parsed(item: Object) -> Patch | None:
    try:
        return parse_patch(item)
    except PatchError:
        return None


def _reasons(patch: Patch) -> list[str]:
    return [taint.value for taint in patch.taints if taint.key == OFFLINE]


def _flags(patch: Patch) -> str:
    chosen = patch.filter
    given = {
        "driver": chosen.driver,
        "device": chosen.device,
        "class": chosen.device_class,
        "selector": chosen.selectors and shell_word(chosen.selectors[0]),
        "cpus": chosen.cpus,
        "reason": ",".join(_reasons(patch)),
    }
    return " ".join(f"--{flag} {value}" for flag, value in given.items() if value)
