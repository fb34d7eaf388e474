"""A DRA driver whose devices need no preparing, so that a claim can hold the node's NIC."""

import asyncio
from pathlib import Path

from pinfold.kubelet.plugin import KubeletPlugin


class Nics:
    async def prepare(self, claim):
        return []

    async def unprepare(self, claim):
        pass

    async def watch_health(self):
        yield []
        await asyncio.Event().wait()


async def main():
    root = Path("/var/lib/kubelet")
    await KubeletPlugin("nic.example.com", Nics(), kubelet_root=root, local_kubelet_root=root).run()


if __name__ == "__main__":
    asyncio.run(main())
