"""What the standby reads of the ledger. It is read for each decision, so nothing is out of date."""

import contextlib
import json
from pathlib import Path
from typing import Any

from pinfold.host.files import read_record
from pinfold.model.cpuset import NO_CPUS, CpuSet
from pinfold.model.layout import POOL_FILE
from pinfold.standby.rules.confine import Holdings

_DAMAGED = (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError)


def read_holdings(directory: Path, boot_id: str, online: CpuSet) -> Holdings | None:
    """None where no agent has left a shared pool or a grant. A damaged record harms only its claim."""

    def current(path: Path) -> Any:
        record = json.loads(read_record(path))
        return record if record["bootId"] == boot_id else None

    shares: dict[str, CpuSet] = {}
    transit = NO_CPUS
    for path in directory.glob("dra.cpu_*.json"):
        with contextlib.suppress(*_DAMAGED):
            for share in current(path)["shares"]:
                shares[share["token"]] = shares.get(share["token"], NO_CPUS) | CpuSet.parse(share["cpus"])
                transit |= CpuSet.parse(share.get("transit", ""))
    try:
        noted = current(directory / POOL_FILE)
        pool, usable = CpuSet.parse(noted["cpus"]), CpuSet.parse(noted["usable"])
    except _DAMAGED:  # Or an earlier release has the node, which notes none.
        return Holdings(online, online, shares, transit) if shares else None
    return Holdings(pool & online, usable & online, shares, transit)
