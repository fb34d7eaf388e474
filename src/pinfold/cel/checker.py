"""Parses an expression and checks its types, with the CEL library.

The library does not evaluate for us. It has no values of custom types, no map with a default and no
cost limit, and Kubernetes' selectors depend on all three.
"""

import itertools
import json
import re

from cel_expr_python import cel  # type: ignore[import-untyped]
from google.protobuf import descriptor_pb2, descriptor_pool, struct_pb2

from pinfold.cel.failures import RefusalError
from pinfold.cel.syntax import Node, read_tree

_LONGEST_EXPRESSION = 10 * 1024
_LONGEST_CAUSE = 300
_EXTENSIONS = ("bindings", "optional", "lists", "sets", "two-var-comprehensions")
# Kubernetes compares an int with a double. The library lets us replace a function, but not extend it.
_COMPARISONS = ("_<_", "_<=_", "_>_", "_>=_")
# What Kubernetes has and we lack. The library calls these undeclared, as it does a typing error.
_MISSING = re.compile(
    r"undeclared reference to '(url|isURL|ip|isIP|cidr|isCIDR|format|authorizer|unwrap|unwrapOpt)\b"
)

_TYPE = cel.Type
_QUANTITY, _SEMVER = _TYPE.AbstractType("kubernetes.Quantity"), _TYPE.AbstractType("kubernetes.Semver")
_NUMBERS = (_TYPE.INT, _TYPE.UINT, _TYPE.DOUBLE)
_ORDERED = (*_NUMBERS, _TYPE.BOOL, _TYPE.STRING, _TYPE.BYTES)
_STRINGS = _TYPE.List(_TYPE.STRING)
_MAYBE_INT: tuple[list[cel.Type], ...] = ([], [_TYPE.INT])

# A name, with a leading dot for a method; the parameters, with the receiver first; the result.
_DECLARATIONS: list[tuple[str, list[cel.Type], cel.Type]] = [
    ("quantity", [_TYPE.STRING], _QUANTITY),
    ("isQuantity", [_TYPE.STRING], _TYPE.BOOL),
    ("sign", [_QUANTITY], _TYPE.INT),
    (".isInteger", [_QUANTITY], _TYPE.BOOL),
    (".asInteger", [_QUANTITY], _TYPE.INT),
    (".asApproximateFloat", [_QUANTITY], _TYPE.DOUBLE),
    *((name, [_QUANTITY, other], _QUANTITY) for name in (".add", ".sub") for other in (_QUANTITY, _TYPE.INT)),
    *(("semver", [_TYPE.STRING, *flag], _SEMVER) for flag in ([], [_TYPE.BOOL])),
    *(("isSemver", [_TYPE.STRING, *flag], _TYPE.BOOL) for flag in ([], [_TYPE.BOOL])),
    *((name, [_SEMVER], _TYPE.INT) for name in (".major", ".minor", ".patch")),
    *((".compareTo", [kind, kind], _TYPE.INT) for kind in (_QUANTITY, _SEMVER)),
    *((".isLessThan", [kind, kind], _TYPE.BOOL) for kind in (_QUANTITY, _SEMVER)),
    *((".isGreaterThan", [kind, kind], _TYPE.BOOL) for kind in (_QUANTITY, _SEMVER)),
    (".includes", [_TYPE.DYN, _TYPE.DYN], _TYPE.BOOL),
    *((".isSorted", [_TYPE.List(kind)], _TYPE.BOOL) for kind in _ORDERED),
    *((name, [_TYPE.List(kind)], kind) for name in (".min", ".max") for kind in _ORDERED),
    *((".sum", [_TYPE.List(kind)], kind) for kind in _NUMBERS),
    *((name, [_TYPE.LIST, _TYPE.DYN], _TYPE.INT) for name in (".indexOf", ".lastIndexOf")),
    (".find", [_TYPE.STRING, _TYPE.STRING], _TYPE.STRING),
    *((".findAll", [_TYPE.STRING, _TYPE.STRING, *most], _STRINGS) for most in _MAYBE_INT),
    *(
        (name, [_TYPE.STRING], _TYPE.STRING)
        for name in (".lowerAscii", ".upperAscii", ".trim", "strings.quote")
    ),
    (".charAt", [_TYPE.STRING, _TYPE.INT], _TYPE.STRING),
    *((".indexOf", [_TYPE.STRING, _TYPE.STRING, *start], _TYPE.INT) for start in _MAYBE_INT),
    *((".lastIndexOf", [_TYPE.STRING, _TYPE.STRING, *start], _TYPE.INT) for start in _MAYBE_INT),
    *((".replace", [_TYPE.STRING, _TYPE.STRING, _TYPE.STRING, *most], _TYPE.STRING) for most in _MAYBE_INT),
    *((".split", [_TYPE.STRING, _TYPE.STRING, *most], _STRINGS) for most in _MAYBE_INT),
    *((".substring", [_TYPE.STRING, _TYPE.INT, *end], _TYPE.STRING) for end in _MAYBE_INT),
    *((".join", [_STRINGS, *separator], _TYPE.STRING) for separator in ([], [_TYPE.STRING])),
    *((name, [kind, kind], _TYPE.BOOL) for name in _COMPARISONS for kind in _ORDERED),
    *(
        (name, list(pair), _TYPE.BOOL)
        for name in _COMPARISONS
        for pair in itertools.permutations(_NUMBERS, 2)
    ),
]


class Checker:
    def __init__(self) -> None:
        config = {
            "stdlib": {"exclude_functions": [{"name": name} for name in _COMPARISONS]},
            "extensions": [{"name": name} for name in _EXTENSIONS],
        }
        self._environment = cel.NewEnv(
            descriptor_pool=_device_pool(),
            config=cel.NewEnvConfigFromYaml(json.dumps(config)),
            variables={
                "device": _TYPE("kubernetes.DRADevice"),
                # The longer name wins, and gives the field a type that no message can spell.
                "device.capacity": _TYPE.Map(_TYPE.STRING, _TYPE.Map(_TYPE.STRING, _QUANTITY)),
            },
            functions=_functions(),
        )

    def check(self, expression: str) -> Node:
        try:
            size = len(expression.encode())
        except UnicodeEncodeError:
            raise RefusalError("the expression is not valid Unicode; remove the lone surrogate") from None
        if size > _LONGEST_EXPRESSION:
            raise RefusalError(f"the expression has {size} bytes; shorten it to {_LONGEST_EXPRESSION}")
        try:
            checked = self._environment.compile(expression)
        except RuntimeError as error:
            raise RefusalError(f"the expression does not compile: {_explain(str(error))}") from None
        if (result := checked.return_type()) not in (_TYPE.BOOL, _TYPE.DYN):
            raise RefusalError(
                f"the expression must be boolean, not {result.name().lower()}; compare it with something"
            )
        return read_tree(checked.serialize())


def _explain(report: str) -> str:
    """The first problem on one line, without the library's copy of the source."""
    if missing := _MISSING.search(report):
        return f"Pinfold's CEL does not support {missing[1]}; write the selector without it"
    if re.search("applied to .*(timestamp|duration)", report, re.IGNORECASE):
        return "Pinfold's CEL does not support timestamps and durations; write the selector without them"
    if re.search("recursion (limit|depth)", report):
        return "it is nested more than 32 deep; name its parts with cel.bind"
    first = report.partition("\n")[0].replace(" (in container '')", "")
    if re.search(r"for '_(?:[<>]=?|[=!]=)_' applied to .*kubernetes\.", first):
        remedy = "use quantity() or semver() on the other side, and isLessThan or isGreaterThan for order"
    else:
        remedy = "correct it"
    cause = re.sub(r"^[A-Z_]+: (ERROR: )?| \[[A-Z_]+\]$", "", first)
    return re.sub(r"^<input>:(\d+):(\d+)", r"line \1, column \2", cause)[:_LONGEST_CAUSE] + f"; {remedy}"


def _functions() -> list[cel.FunctionDecl]:
    overloads: dict[str, list[cel.Overload]] = {}
    for index, (name, parameters, result) in enumerate(_DECLARATIONS):
        overload = cel.Overload(f"kubernetes_{index}", result, parameters, is_member=name.startswith("."))
        overloads.setdefault(name.removeprefix("."), []).append(overload)
    return [cel.FunctionDecl(name, declared) for name, declared in overloads.items()]


def _device_pool() -> descriptor_pool.DescriptorPool:
    """Declares `device` as a message, so that a misspelt field does not compile."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(
        name="pinfold/cel/device.proto",
        package="kubernetes",
        syntax="proto3",
        dependency=[struct_pb2.DESCRIPTOR.name],
    )
    device = file.message_type.add(name="DRADevice")
    device.field.add(name="driver", number=1, type=field.TYPE_STRING)
    device.field.add(name="allowMultipleAllocations", number=2, type=field.TYPE_BOOL)
    for number, name in enumerate(("attributes", "capacity"), 3):
        entry = device.nested_type.add(name=f"{name.title()}Entry", options={"map_entry": True})
        entry.field.add(name="key", number=1, type=field.TYPE_STRING)
        entry.field.add(name="value", number=2, type=field.TYPE_MESSAGE, type_name=".google.protobuf.Struct")
        device.field.add(
            name=name,
            number=number,
            label=field.LABEL_REPEATED,
            type=field.TYPE_MESSAGE,
            type_name=f".kubernetes.DRADevice.{entry.name}",
        )
    pool: descriptor_pool.DescriptorPool = descriptor_pool.Default()
    pool.AddSerializedFile(file.SerializeToString())
    return pool
