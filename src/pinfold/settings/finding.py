"""What `pinfold check` makes of one file or object."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pinfold.settings.keys import Value
from pinfold.settings.problems import Problem


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Literal["config", "sysfsOverlay", "rcConf", "patch", "other", "unreadable"]
    source: str = ""  # The Kubernetes object, where there is one.
    values: Mapping[str, Value] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
