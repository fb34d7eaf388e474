"""The child process: reads expressions and devices, and writes one line for each expression."""

import json
import sys
from typing import Any

from cel_expr_python import cel


def _variables(device: dict[str, Any]) -> dict[str, Any]:
    attributes: dict[str, dict[str, Any]] = {}
    for name, value in (device["attributes"] or {}).items():
        domain, _, identifier = name.rpartition("/")
        attributes.setdefault(domain or device["driver"], {})[identifier] = next(iter(value.values()))
    return {"device": {"driver": device["driver"], "attributes": attributes}}


def main() -> None:
    expressions = json.loads(sys.stdin.readline())
    devices = [_variables(json.loads(line)) for line in sys.stdin]
    environment = cel.NewEnv(variables={"device": cel.Type.DYN})
    print("ready", flush=True)
    for expression in expressions:
        try:
            program = environment.compile(expression)
        except RuntimeError as error:
            print(json.dumps(f"the expression does not compile: {error}"), flush=True)
            continue
        values = [program.eval(data=device).value() for device in devices]
        print(json.dumps([one if isinstance(one, bool) else str(one) for one in values]), flush=True)


if __name__ == "__main__":
    main()
