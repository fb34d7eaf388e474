"""A cluster that stays up to be played with."""

import shlex
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from lab.agent import install_driver
from lab.cluster import Cluster, start_cluster
from lab.host import chosen_options
from lab.images import BUSYBOX
from lab.isolation.workspace import FOLDER
from lab.progress import say


def run_playground(agent_flags: Sequence[str]) -> None:
    """Return on Ctrl-C."""
    with start_cluster(chosen_options(fall_back=True)) as cluster:
        say("Installing Pinfold")
        install_driver(cluster, *agent_flags)
        try:
            print(_instructions(cluster, _copy_kubectl(cluster)), flush=True)
            while True:
                time.sleep(60)
        except KeyboardInterrupt:
            say("Cleaning up")


def _copy_kubectl(cluster: Cluster) -> Path:
    """After sudo, the cache is in a home that the user cannot read."""
    folder = FOLDER / "bin"
    folder.mkdir()
    shutil.copy(cluster.programs["kubectl"], folder)
    return folder


def _instructions(cluster: Cluster, folder: Path) -> str:
    exports = " ".join(f"{name}={shlex.quote(value)}" for name, value in cluster.kubectl_env.items())
    return f"""
The lab is up. In another terminal:

    export {exports}
    export PATH={shlex.quote(str(folder))}:$PATH
    kubectl get nodes,resourceslices

There is no registry: use the image {BUSYBOX}.
Logs are in {cluster.logs}. Ctrl-C removes everything.
"""
