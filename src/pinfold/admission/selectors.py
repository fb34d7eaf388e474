"""The selectors of the claims that admission writes. It can tell exactly what these select."""

import re
from dataclasses import replace

from pinfold.admission.catalog import CORE, GROUP, SINGLE, Scope

# A selector that reads a missing attribute fails the pod, so each has a fallback.
_CPU = 'device.attributes["dra.cpu"]'
SINGLES = f"{_CPU}.?numCPUs.orValue(0) == 0"
GROUPS = (
    f'{_CPU}.?numCPUs.orValue(0) > 0 && {_CPU}.?level.orValue("") == "" && {_CPU}.?cpuIDs.orValue("") == ""'
)
_CORES = f'{_CPU}.?level.orValue("") == "core" && {_CPU}.?numCPUs.orValue(0) == '
_ON_NUMA = 'device.attributes["resource.kubernetes.io"].?numaNode.orValue(-1) == '


def on_numa(node: int) -> str:
    return f"{_ON_NUMA}{node}"


def cores_of(threads: int) -> str:
    return f"{_CORES}{threads}"


def narrowed(scope: Scope, expression: str) -> Scope:
    if not scope.form:
        if expression in (SINGLES, GROUPS):
            return replace(scope, form=SINGLE if expression == SINGLES else GROUP)
        if match := re.fullmatch(re.escape(_CORES) + "([1-9][0-9]?)", expression):
            return replace(scope, form=CORE, size=int(match[1]))
    return replace(scope, is_exact=False)
