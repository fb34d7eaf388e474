"""The last carving, so that a restart without the API server puts no container back on an offline CPU."""

import json
from pathlib import Path

from pinfold.host.files import read_record
from pinfold.model.cpuset import CpuSet
from pinfold.model.device import Carving

MAX_GROUPS = 1024


class CarvingFile:
    def __init__(self, directory: Path) -> None:
        self.path = directory / "carving"

    def read(self) -> Carving:
        """A damaged file counts as none: the patches restore it."""
        try:
            saved = json.loads(read_record(self.path))
            if len(saved["groups"]) > MAX_GROUPS:
                return Carving()
            groups = tuple(CpuSet.parse(group) for group in saved["groups"])
            return Carving(CpuSet.parse(saved["singles"]), groups, CpuSet.parse(saved["vacated"]))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return Carving()

    def write(self, carving: Carving) -> None:
        """Raises OSError."""
        if carving == Carving():
            self.path.unlink(missing_ok=True)
            return
        groups = [str(group) for group in carving.groups]
        saved = {"singles": str(carving.singles), "groups": groups, "vacated": str(carving.vacated)}
        draft = self.path.with_suffix(".new")
        draft.write_text(json.dumps(saved))
        draft.replace(self.path)
