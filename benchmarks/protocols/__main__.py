"""The harness itself. It empties directories of the kubelet and the runtime, so it runs in a lab alone."""

import argparse
import asyncio
import gc
import json
import socket
from dataclasses import asdict
from pathlib import Path

from benchmarks.drivers import drivers
from benchmarks.protocols import footprint, hooks, prepares, start_up
from benchmarks.protocols.rig import Site
from pinfold.kube.client import Client
from pinfold.kube.credentials import load_credentials

PARTS = {
    "prepare": prepares.one_at_a_time,
    "rested": prepares.after_a_rest,
    "burst": prepares.all_at_once,
    "hooks": hooks.on_a_full_node,
    "synchronize": hooks.synchronize,
    "ready": start_up.until_ready,
    "idle": footprint.idle,
    "features": footprint.with_every_feature,
    "endurance": footprint.endurance,
}


async def run(options: argparse.Namespace) -> None:
    async with Client(load_credentials(Path(options.kubeconfig))) as api:
        site = Site(options.node, options.kubeconfig, api, drivers(options.peer))
        gc.freeze()  # Our own collections would count as the driver's time.
        for part in options.parts:
            print(f"Measuring: {part}", flush=True)
            for figure in await PARTS[part](site):
                print(json.dumps(asdict(figure)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node")
    parser.add_argument("kubeconfig")
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--peer", type=Path)
    options = parser.parse_args()
    if not options.node == socket.gethostname() == "lab-node":
        parser.error("this is not the lab's node; run `make bench`")
    asyncio.run(run(options))


if __name__ == "__main__":
    main()
