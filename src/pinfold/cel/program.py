"""Turns a syntax tree into a Python function of the variables in scope."""

from collections.abc import Callable, Iterable
from typing import Any

from pinfold.cel import functions, regex
from pinfold.cel.failures import EvaluationError, RefusalError, unsupported
from pinfold.cel.operators import look_up
from pinfold.cel.syntax import Call, Constant, Has, ListOf, Loop, MapOf, Name, Node
from pinfold.cel.values import (
    ABSENT,
    MAPS,
    TYPE_NAMES,
    Optional,
    TypeValue,
    as_key,
    entries,
    meter,
    no_overload,
)

Scope = dict[str, Any]
Program = Callable[[Scope], Any]

# The macros' own accumulator. No expression can name it, so it may grow in place.
_ACCUMULATOR = Name("@result")
# No attribute is longer.
_SHORT_TEXT = 64
_PATTERN_FUNCTIONS = ("matches", "find", "findAll")


def build(node: Node, names: frozenset[str] = frozenset({"device"})) -> Program:
    match node:
        case Constant(value):
            return lambda scope: value
        case Name(name):
            return _variable(name, names)
        case Has(operand, field):
            return _has(build(operand, names), field)
        case ListOf(items) if items and all(type(item) is Constant and not maybe for item, maybe in items):
            constant = [build(item)({}) for item, _ in items]
            return lambda scope: constant
        case ListOf(items):
            return _list([(build(item, names), maybe) for item, maybe in items])
        case MapOf(pairs):
            return _map([(build(key, names), build(value, names), maybe) for key, value, maybe in pairs])
        case Loop():
            return _loop(node, names)
        case Call():
            return _call(node, [build(argument, names) for argument in node.arguments])


def _steps(node: Node) -> int:
    """The most that one pass costs, apart from inner loops and long values, which pay for themselves."""
    match node:
        case Constant():
            return 0
        case Name():
            return 1
        case Has(operand):
            return _steps(operand)
        case ListOf(items):
            return 1 + sum(_steps(item) for item, _ in items)
        case MapOf(pairs):
            return 1 + sum(1 + _steps(key) + _steps(value) for key, value, _ in pairs)
        case Loop():
            return 1 + _steps(node.source) + _steps(node.initial) + _steps(node.result)
        case Call(function, arguments):
            return functions.EXTRA_STEPS.get(function, 1) + sum(map(_steps, arguments))


def _variable(name: str, names: frozenset[str]) -> Program:
    if name == "device.capacity":
        return build(Call("_[_]", (Name("device"), Constant("capacity"))), names)
    if name not in names:
        if name not in TYPE_NAMES.values():
            raise unsupported(f"the name {name}")
        return build(Constant(TypeValue(name)))

    def read(scope: Scope) -> Any:
        if type(value := scope[name]) is EvaluationError:
            raise value.with_traceback(None)
        return value

    return read


def _attempt(program: Program, scope: Scope) -> Any:
    """An error as a value, for where CEL lets a later result override it."""
    try:
        return program(scope)
    except EvaluationError as error:
        return error.with_traceback(None)


def _has(operand: Program, field: str) -> Program:
    def has(scope: Scope) -> bool:
        container = operand(scope)
        return look_up(container.value if type(container) is Optional else container, field) is not ABSENT

    return has


def _inside(optional: Any) -> Any:
    if type(optional) is not Optional:
        raise no_overload("an optional element", optional)
    return optional.value


def _list(items: list[tuple[Program, bool]]) -> Program:
    def make(scope: Scope) -> list[Any]:
        values = (_inside(item(scope)) if maybe else item(scope) for item, maybe in items)
        return [value for value in values if value is not ABSENT]

    return make


def _map(pairs: list[tuple[Program, Program, bool]]) -> Program:
    def make(scope: Scope) -> dict[Any, Any]:
        made = {as_key(key(scope)): _inside(one(scope)) if maybe else one(scope) for key, one, maybe in pairs}
        return {key: value for key, value in made.items() if value is not ABSENT}

    return make


def _loop(node: Loop, names: frozenset[str]) -> Program:
    variables, accumulator = node.variables, node.accumulator
    source, initial = build(node.source, names), build(node.initial, names)
    inner = names | {accumulator, *variables}
    condition, step = build(node.condition, inner), build(node.step, inner)
    result = build(node.result, names | {accumulator})
    price = max(1, _steps(node.step))

    def run(outer: Scope) -> Any:
        bindings = _bindings(source(outer), len(variables))
        value = _attempt(initial, outer)
        scope = {**outer, accumulator: value}
        for binding in bindings:
            meter.charge(price)
            scope.update(zip(variables, binding, strict=True))
            if condition(scope) is False:
                break
            scope[accumulator] = value = _attempt(step, scope)
        return result({**outer, accumulator: value})

    return run


def _bindings(source: Any, count: int) -> Iterable[tuple[Any, ...]]:
    if type(source) is list:
        return enumerate(source) if count == 2 else zip(source, strict=True)
    if type(source) in MAPS:
        return (pair[:count] for pair in entries(source))
    raise no_overload("a loop", source)


def _call(node: Call, arguments: list[Program]) -> Program:
    match node.function, arguments:
        case "_&&_" | "_||_", [left, right]:
            return _logical(node.function, left, right)
        case "_?_:_", [condition, yes, no]:
            return _choice(condition, yes, no)
        case "@not_strictly_false", [operand]:
            return lambda scope: _attempt(operand, scope) is not False
        case "or" | "orValue", [left, right]:
            return _fallback(left, right, unwrap=node.function == "orValue")
        case "_+_", [left, right] if node.arguments[0] == _ACCUMULATOR and type(node.arguments[1]) is ListOf:
            return lambda scope: left(scope).__iadd__(right(scope))
        case "cel.@mapInsert", _:
            return lambda scope: _insert(*(argument(scope) for argument in arguments))
    if node.function not in functions.NAMES:
        raise unsupported(f"{node.function}()")
    if node.function in _PATTERN_FUNCTIONS and isinstance(pattern := node.arguments[1], Constant):
        _at_compile_time(lambda: regex.check_pattern(pattern.value))
    program = _dispatch(node.function, arguments)
    if node.function in TYPE_NAMES.values() and type(node.arguments[0]) is Constant:
        # Kubernetes converts constants when it compiles, so int("x") is refused.
        return build(Constant(_at_compile_time(lambda: program({}))))
    return program


def _at_compile_time(compute: Callable[[], Any]) -> Any:
    try:
        return compute()
    except EvaluationError as error:
        raise RefusalError(f"the expression does not compile: {error}; correct it") from None


def _dispatch(name: str, arguments: list[Program]) -> Program:
    resolve = functions.resolve
    # These return a part of what exists already, however long it is.
    copies = name not in ("_[_]", "dyn", "value")

    def call(scope: Scope) -> Any:
        values = [argument(scope) for argument in arguments]
        if values and type(values[0]) is str and len(values[0]) > _SHORT_TEXT:
            meter.charge(len(values[0]) // 10)
        result = resolve(name, *map(type, values))(*values)
        if copies and type(result) in (str, bytes, list):
            meter.charge(len(result) if type(result) is list else len(result) // 10)
        return result

    return call


def _logical(name: str, left: Program, right: Program) -> Program:
    decisive = name == "_||_"

    def run(scope: Scope) -> Any:
        first = _attempt(left, scope)
        second = first if first is decisive else _attempt(right, scope)
        if second is decisive:
            return decisive
        for value in (first, second):
            if type(value) is not bool:
                raise value if type(value) is EvaluationError else no_overload(name, value)
        return not decisive

    return run


def _fallback(left: Program, right: Program, unwrap: bool) -> Program:
    def choose(scope: Scope) -> Any:
        # Kubernetes passes a plain value through, so `attribute.orValue(0)` works where it is set.
        if type(first := left(scope)) is not Optional:
            return first
        if first.value is ABSENT:
            return right(scope)
        return first.value if unwrap else first

    return choose


def _choice(condition: Program, yes: Program, no: Program) -> Program:
    def choose(scope: Scope) -> Any:
        if type(truth := condition(scope)) is not bool:
            raise no_overload("?:", truth)
        return yes(scope) if truth else no(scope)

    return choose


def _insert(mapping: dict[Any, Any], *added: Any) -> dict[Any, Any]:
    """Adds a key and its value, or every entry of another map."""
    if len(added) == 1 and type(added[0]) not in MAPS:
        raise no_overload("transformMapEntry", added[0])
    for key, value in entries(added[0]) if len(added) == 1 else [added]:
        meter.charge(1)
        if as_key(key) in mapping:
            raise EvaluationError(f"the key {key} is inserted twice")
        mapping[as_key(key)] = value
    return mapping
