"""What an agent tells the controller, in an annotation on its own slice, so no object has many writers."""

import base64
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from pinfold.model.cpuset import CpuSet
from pinfold.model.device import CPU_DRIVER, REPORT_ANNOTATION, Device, HeldCpus, Taint
from pinfold.patches.rules.merge import Outcome
from pinfold.patches.rules.patch import NO_EXECUTE

# An object's annotations hold 256 KiB.
_MAX_BYTES = 200_000
_MAX_UNPACKED_BYTES = 4 << 20  # So that no node can exhaust the controller.
_PACKED = "zlib:"  # Marks a report that is too long as plain JSON.
_MAX_MESSAGE = 300


class Entry(Struct, frozen=True, omit_defaults=True):
    """One patch on one node's devices of one driver."""

    generation: int
    devices: Annotated[int, Meta(ge=0, le=1 << 20)] = 0  # So that no node can spoil the sum of all.
    refusal: str = ""
    error: str = ""
    cpus: str = ""  # Those that it taints.
    claims: tuple[str, ...] = ()  # The UIDs of their holders.
    moving: tuple[str, ...] = ()  # Those of them that move to other CPUs, and are not evicted.


class Order(Struct, frozen=True, omit_defaults=True):
    """A NoExecute taint that Kubernetes cannot see on the device that its users were allocated."""

    device: str
    key: str
    value: str = ""
    claim: str = ""  # A UID. Empty: every claim on the device.
    request: str = ""
    cpus: str = ""
    message: str = ""
    since: str = ""

    @property
    def taint(self) -> Taint:
        return Taint(self.key, self.value, NO_EXECUTE)


class Report(Struct, frozen=True, omit_defaults=True):
    patches: dict[str, Entry] = {}  # By UID.
    orders: tuple[Order, ...] = ()
    is_partial: bool = False  # It had no room for all, so a patch that it lacks may still apply.


def report_of(
    driver: str,
    outcomes: Sequence[Outcome],
    published: Iterable[Device],
    held: Collection[HeldCpus],
    leaving: Callable[[CpuSet], Collection[str]] = lambda _: (),
) -> Report:
    """`published` is what the scheduler gets to see. `leaving` gives the claims that move off some CPUs."""
    entries, orders = {}, list[Order]()
    # The last ones give way if room runs out, and `pinfold drain` waits for an answer to its own.
    for one in sorted(outcomes, key=lambda one: (not one.patch.taints, not one.patch.filter.node_name)):
        holders = sorted({part.claim_uid for part in held if part.cpus & one.cpus}) if one.cpus else []
        movers = leaving(one.cpus) if holders and one.patch.vacates else ()
        moving = tuple(uid for uid in holders if uid in movers)
        # Whoever names the node waits for its answer, even if that is "nothing".
        if one.patch.uid and (
            one.devices or one.cpus or one.refusal or one.error or one.patch.filter.node_name
        ):
            told = one.refusal, one.error, str(one.cpus), tuple(holders), moving
            entries[one.patch.uid] = Entry(one.patch.generation, len(one.devices), *told)
        if not one.patch.dry_run:
            orders += (order for order in _orders(driver, one, held) if order.claim not in moving)
    visible = {(device.name, taint) for device in published for taint in device.taints}
    return Report(entries, _joined(order for order in orders if (order.device, order.taint) not in visible))


def _joined(orders: Iterable[Order]) -> tuple[Order, ...]:
    """One for each request and taint, however many patches ask for it, and those of a claim together."""
    joined: dict[tuple[str, str, str, Taint], Order] = {}
    for order in orders:
        first = joined.setdefault(key := (order.claim, order.request, order.device, order.taint), order)
        if order.cpus != first.cpus:
            joined[key] = structs.replace(
                first, cpus=str(CpuSet.parse(first.cpus) | CpuSet.parse(order.cpus))
            )
    return tuple(joined[key] for key in sorted(joined))


def _orders(driver: str, outcome: Outcome, held: Collection[HeldCpus]) -> Iterator[Order]:
    message = outcome.patch.message[:_MAX_MESSAGE] or f"ResourceSlicePatch {outcome.patch.name}"
    for taint in outcome.patch.taints:
        if taint.effect != NO_EXECUTE:
            continue
        if driver != CPU_DRIVER:
            yield from (
                Order(name, taint.key, taint.value, message=message) for name in sorted(outcome.devices)
            )
            continue
        for part in held:
            if (cpus := part.cpus & outcome.cpus) and part.device:
                uid = part.claim_uid
                yield Order(part.device, taint.key, taint.value, uid, part.request, str(cpus), message)


def dated(report: Report, earlier: Iterable[Order], now: str) -> Report:
    """An order keeps its first date, from which `tolerationSeconds` count."""
    dates = {(one.device, one.taint, one.claim): one.since for one in earlier if one.since}
    orders = (
        structs.replace(one, since=dates.get((one.device, one.taint, one.claim), now))
        for one in report.orders
    )
    return structs.replace(report, orders=tuple(orders))


def encode_report(report: Report) -> str:
    """Empty if there is nothing to tell. Evictions have the first call on the room."""
    if report == Report():
        return ""
    while (text := _fitted(report)) is None:
        entries, orders = list(report.patches.items()), report.orders
        if entries:
            entries = entries[: len(entries) * 3 // 4]
        elif any(order.message for order in orders):
            orders = tuple(structs.replace(order, message="") for order in orders)
        else:  # That takes thousands of claims. The rest follow as the first are carried out.
            orders = orders[: len(orders) * 3 // 4]
        report = Report(dict(entries), orders, is_partial=True)
    return text


def _fitted(report: Report) -> str | None:
    plain = msgspec.json.encode(report, order="sorted")
    if len(plain) <= _MAX_BYTES:
        return plain.decode()
    if len(plain) > _MAX_UNPACKED_BYTES:
        return None
    packed = _PACKED + base64.b64encode(zlib.compress(plain)).decode()
    return packed if len(packed) <= _MAX_BYTES else None


def read_report(resource_slice: Mapping[str, Any]) -> Report:
    """One that cannot be read tells nothing."""
    text = (resource_slice["metadata"].get("annotations") or {}).get(REPORT_ANNOTATION)
    if not text or len(text) > _MAX_BYTES:
        return Report()
    try:
        if text.startswith(_PACKED):
            packed = base64.b64decode(text.removeprefix(_PACKED))
            text = zlib.decompressobj().decompress(packed, _MAX_UNPACKED_BYTES)
        return msgspec.json.decode(text, type=Report)
    except (msgspec.DecodeError, RecursionError, ValueError, zlib.error):
        return Report()
