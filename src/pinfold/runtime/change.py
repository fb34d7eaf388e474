"""One key of one file that gets a new value."""

import json
from dataclasses import dataclass

from pinfold.runtime.settings import Key, Setting, spell

Value = bool | str | list[str]


@dataclass(frozen=True)
class Change:
    path: str
    key: Key
    value: Value | None  # None removes the key.

    @classmethod
    def of(cls, setting: Setting, value: Value | None) -> "Change":
        return cls(setting.path, setting.key, value)

    def __str__(self) -> str:
        *table, name = self.key
        action = f"remove {name}" if self.value is None else f"set {name} = {json.dumps(self.value)}"
        return f"{action} under [{spell(tuple(table))}]" if table else f"{action} at the top level"
