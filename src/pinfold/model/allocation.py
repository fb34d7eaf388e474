"""What every driver asks of an allocation result and of its opaque config."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import TypeVar

from pinfold.model.alignment import Alignment
from pinfold.model.claim import AllocationResult, OpaqueConfig
from pinfold.model.errors import ClaimError, InputError, InvalidClaimError
from pinfold.model.quantity import parse_quantity

MAX_NESTING = 32

_Device = TypeVar("_Device")


def allocated_device(devices: Mapping[str, _Device], node_name: str, result: AllocationResult) -> _Device:
    if result.pool != node_name:
        raise ClaimError(
            f"request {result.request!r} is allocated from pool {result.pool!r}, but this node is "
            f"{node_name!r}; let the scheduler place the pod, or correct the agent's --hostname-override"
        )
    if result.device not in devices:
        raise ClaimError(
            f"request {result.request!r} is allocated device {result.device!r}, which this node does not "
            "offer under the agent's present flags and patches"
        )
    return devices[result.device]


def consumed(result: AllocationResult, capacity: str, whole: int, *, advice: str, step: int = 1) -> int:
    """What the scheduler charged of a capacity, whose name may come with or without its domain."""
    name = capacity.rpartition("/")[2]
    others = (text for key, text in result.consumed.items() if key.rpartition("/")[2] == name)
    text = result.consumed.get(capacity, next(others, None))
    if text is None and result.share_id is None:
        return whole  # Not a share: the scheduler booked the whole device.
    try:
        value = None if text is None else parse_quantity(text)
    except InputError:
        value = None
    if value is None or value <= 0 or value % step:
        raise InvalidClaimError(
            f"request {result.request!r} consumes {text or 'no amount'} of {capacity}; ask for {advice}"
        )
    return int(value)


def narrowness(config: OpaqueConfig, request: str) -> int | None:
    """0: the config is for every request. 1: for this one. 2: for this subrequest. None: for others."""
    if not config.requests:
        return 0
    if "/" in request and request in config.requests:
        return 2
    return 1 if request.partition("/")[0] in config.requests else None


def section(config: OpaqueConfig, name: str, keys: tuple[str, ...], example: str) -> Mapping[str, object]:
    """The values under `name` in parameters that hold only that and an apiVersion. Raises ClaimError."""
    whose = "the DeviceClass's" if config.from_class else "the claim's"
    form = f"write {{apiVersion: v1alpha1, {name}: {{{example}}}}}"
    parameters = config.parameters
    if not isinstance(parameters, dict):
        raise InvalidClaimError(f"{whose} opaque parameters are not an object; {form}")
    if _is_too_deep(parameters):  # Quoting such a value in a message could exhaust the stack.
        raise InvalidClaimError(f"{whose} opaque parameters nest beyond {MAX_NESTING} levels; {form}")
    if (version := parameters.get("apiVersion")) != "v1alpha1":
        raise InvalidClaimError(f"{whose} opaque parameters have apiVersion {version!r:.80}; {form}")
    values = {} if parameters.get(name) is None else parameters[name]
    if not isinstance(values, dict):
        raise InvalidClaimError(f"{whose} {name} is not an object; {form}")
    inner = {key: f"{name}.{key}" for key in keys}
    for key in parameters.keys() - {"apiVersion", name}:
        known = {"apiVersion": "apiVersion", name: name, **inner}
        raise InvalidClaimError(f"{whose} parameters have the unknown key {key!r:.80}; {hint(key, known)}")
    for key in values.keys() - set(keys):
        known = {key: key for key in keys}
        raise InvalidClaimError(f"{whose} {name} has the unknown key {key!r:.80}; {hint(key, known)}")
    return {key: value for key, value in values.items() if value is not None}


def read_alignment(key: str, value: object) -> Alignment:
    """`key` is the parameter's whole name. Raises InvalidClaimError."""
    names = {alignment.value: alignment.value for alignment in Alignment}
    if not isinstance(value, str) or value not in names:
        raise InvalidClaimError(f"{key} cannot be {value!r:.80}; {hint(value, names)}")
    return Alignment(value)


def _is_too_deep(value: object, room: int = MAX_NESTING) -> bool:
    if not isinstance(value, dict | list):
        return False
    inside = value.values() if isinstance(value, dict) else value
    return not room or any(_is_too_deep(one, room - 1) for one in inside)


def hint(word: object, known: Mapping[str, str]) -> str:
    """`known` gives each valid word's spelling in the message."""
    lowered = {name.lower(): shown for name, shown in known.items()}
    if close := get_close_matches(str(word)[:80].lower(), lowered, n=1):
        return f"did you mean {lowered[close[0]]}?"
    return f"choose from {', '.join(known.values())}"
