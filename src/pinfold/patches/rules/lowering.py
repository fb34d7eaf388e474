"""Lowers a capacity of another driver's device, with its request policy, to what the API server accepts."""

from fractions import Fraction
from typing import Any

from pinfold.model.errors import InputError
from pinfold.model.quantity import format_bytes, parse_quantity

Json = dict[str, Any]

_THOUSANDS = ("", "k", "M", "G", "T", "P", "E")


def lowered(capacity: Json, amount: Fraction, device: str, name: str) -> Json:
    """Raises InputError."""
    has = str(capacity.get("value"))
    if amount > (exists := parse_quantity(has)):
        raise InputError(f"{device} has only {has} of {name}; a patch may lower it, not raise it")
    if amount == exists:
        return capacity
    if not amount:
        raise InputError(
            f"{name}: 0 cannot withdraw another driver's device, which the driver would then forget; "
            "set kubernetes.io/offline instead"
        )
    is_binary = has.endswith("i")
    result = capacity | {"value": _spelt(amount, is_binary)}
    if policy := capacity.get("requestPolicy"):
        if (fitted := _fitted(policy, amount, is_binary)) is None:
            raise InputError(
                f"the requestPolicy of {name} on {device} does not fit into {result['value']}; "
                "write an amount that a claim may ask for"
            )
        result["requestPolicy"] = fitted
    return result


def _fitted(policy: Json, amount: Fraction, is_binary: bool) -> Json | None:
    """The server refuses a policy that names more than the capacity."""

    def is_over(text: object) -> bool:
        return text is not None and parse_quantity(str(text)) > amount

    most = _spelt(amount, is_binary)
    if values := policy.get("validValues"):
        if not (kept := [one for one in values if not is_over(one)]):
            return None
        policy, most = policy | {"validValues": kept}, kept[-1]
    elif span := policy.get("validRange"):
        least, step = (parse_quantity(str(span.get(field, 0))) for field in ("min", "step"))
        if least > amount:
            return None
        if least + step > amount:
            return {"default": span["min"], "validValues": [span["min"]]}
        if step and (is_over(span.get("max")) or is_over(policy.get("default"))):
            if least.denominator != 1 or step.denominator != 1:
                return None  # The server rounds those before it checks the steps.
            most = _spelt(amount - (amount - least) % step, is_binary)
        if is_over(span.get("max")):
            policy = policy | {"validRange": span | {"max": most}}
    return policy | {"default": most} if is_over(policy.get("default")) else policy


def _spelt(amount: Fraction, is_binary: bool) -> str:
    """As the server stores it, so that a slice which is right compares equal."""
    number, power = int(amount), 0
    if is_binary and not number % 1024:
        return format_bytes(number)
    while number and not number % 1000 and power < len(_THOUSANDS) - 1:
        number, power = number // 1000, power + 1
    return f"{number}{_THOUSANDS[power]}"
