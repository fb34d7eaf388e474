"""Takes its task as JSON, and leaves its reading as the container's termination message."""

import contextlib
import json
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pinfold.model.cpuset import CpuSet
from pinfold.model.granted import METADATA_ROOT
from pinfold.selftest.probe.cache import read_cache
from pinfold.selftest.probe.cpus import read_cpus
from pinfold.selftest.probe.memory import read_memory
from pinfold.selftest.rules.reading import RESCTRL_MOUNT, Reading, Task

_FACTS = ("cpuset", "disturbedBy", "numaNodes", "l3Caches")
_ATTEMPTS = 20


def grants(root: Path) -> dict[str, dict[str, str]]:
    """By driver. A request for several devices has one CPU in each."""
    found: dict[str, dict[str, str]] = {}
    for path in sorted(root.glob("*/*/*/*-metadata.json")):
        for device in (one for request in _document(path)["requests"] for one in request["devices"]):
            facts = found.setdefault(device["driver"], {})
            for name in _FACTS:
                for value in device["attributes"].get(f"{device['driver']}/{name}", {}).values():
                    is_more = name == "cpuset" and name in facts
                    facts[name] = f"{facts[name]},{value}" if is_more else str(value)
    return found


def _document(path: Path) -> Any:
    """The agent rewrites the file in place, so a read can catch half of an update."""
    for _ in range(_ATTEMPTS):
        with contextlib.suppress(ValueError):
            return json.JSONDecoder().raw_decode(path.read_text())[0]
        time.sleep(0.05)
    sys.exit(f"{path} holds no device metadata")


def measure(task: Task, granted: dict[str, dict[str, str]]) -> Reading:
    """Without a grant there is nothing to measure against."""
    if task.kind == "cpus" and "dra.cpu" in granted:
        return Reading(granted, cpus=read_cpus(CpuSet.parse(granted["dra.cpu"]["cpuset"])))
    if task.kind == "memory" and "dra.memory" in granted:
        return Reading(granted, memory=read_memory(task, int(granted["dra.memory"]["numaNodes"])))
    if task.kind == "cache" and "dra.cache" in granted:
        l3 = int(granted["dra.cache"]["l3Caches"])
        return Reading(granted, cache=read_cache(task, Path(RESCTRL_MOUNT), l3))
    return Reading(granted)


if __name__ == "__main__":
    reading = measure(Task(**json.loads(sys.argv[1])), grants(Path(METADATA_ROOT)))
    Path("/dev/termination-log").write_text(json.dumps(asdict(reading), separators=(",", ":")))
