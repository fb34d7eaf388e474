"""Another vendor's driver, which publishes through Kubernetes' Go helper. It runs on the host."""

import json
import subprocess
from collections.abc import Sequence

from lab.api import Object
from lab.cluster import Cluster
from lab.programs.catalog import slice_driver

SLICES = "/apis/resource.k8s.io/v1/resourceslices"


class SliceDriver:
    def __init__(self, cluster: Cluster, name: str, sync_delay: float | None = None) -> None:
        """`sync_delay` replaces the 30 s after which the helper looks at a slice that has changed."""
        self.name = name
        self.log_file = cluster.logs / f"{name}.log"
        self._api = cluster.api
        self._command = [
            str(slice_driver()),
            *(f"-kubeconfig={cluster.kubeconfig}", f"-driver={name}", f"-node={cluster.node.name}"),
            *([f"-sync-delay={sync_delay}s"] if sync_delay else []),
        ]
        self._process: subprocess.Popen[str] | None = None

    def publish(self, *slices: Sequence[Object]) -> None:
        """Give the devices of each slice. Unless the driver runs, this starts it, with a new log."""
        if self._process is None:
            with self.log_file.open("wb") as log:
                self._process = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True
                )
        pool = {"slices": [{"devices": devices} for devices in slices]}
        print(json.dumps(pool), file=self._process.stdin, flush=True)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None

    def slices(self) -> list[Object]:
        items: list[Object] = self._api.get(self._own)["items"]
        return items

    def devices(self) -> list[Object]:
        return [device for one in self.slices() for device in one["spec"].get("devices", ())]

    def adoptions(self) -> int:
        """How often since its start the helper has taken the server's answer for what the driver wants."""
        return self.log_file.read_text().count("some fields were dropped")

    def wipe(self) -> None:
        """Delete its slices, as a kubelet does when it starts.

        The helper of 1.36 never makes them again if it updated them less than its delay ago.
        """
        self._api.delete(self._own)

    @property
    def _own(self) -> str:
        return f"{SLICES}?fieldSelector=spec.driver={self.name}"
