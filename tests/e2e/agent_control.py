"""The agent under test. It keeps running from one test to the next while the flags stay the same."""

import signal

from lab.agent import start_agent
from lab.waiting import wait_for
from tests.e2e.workloads import DRA

PORT = 8080


class AgentControl:
    def __init__(self, cluster, node):
        self._cluster, self._node = cluster, node
        self._service = None
        self._command = None
        self.flags = ()

    def ensure(self, *flags, command=None):
        if not (self._service and self._service.running and (flags, command) == (self.flags, self._command)):
            self.stop()
            self.flags, self._command = flags, command
            self._service = start_agent(self._node, *flags, command=command)
        self.wait_until_serving()

    def revive(self):
        """No pod with a claim can end without an agent."""
        if not (self._service and self._service.running):
            self.ensure(*self.flags)

    def stop(self):
        if self._service and self._service.running:
            self._service.stop()

    def kill(self):
        if self._service and self._service.running:
            self._service.kill()

    def pause(self):
        self._service.signal(signal.SIGSTOP)

    def resume(self):
        self._service.signal(signal.SIGCONT)

    def wait_until_serving(self):
        wait_for("the agent to be ready", lambda: self._node.http_get(PORT, "/readyz")[0] == 200, timeout=120)
        wait_for("its slices", self.slices, timeout=120)

    def wait_until_unhealthy(self, check):
        """Wait until both endpoints fail for this check, and give what they say."""

        def complaint(path):
            status, text = self._node.http_get(PORT, path)
            return status == 503 and f"{check}: " in text and f"{check}: ok" not in text and text

        return wait_for(
            f"{check} to fail", lambda: complaint("/healthz") and complaint("/readyz"), timeout=60
        )

    def slices(self):
        selector = f"spec.driver=dra.cpu,spec.nodeName={self._node.name}"
        return self._cluster.api.get(f"{DRA}/resourceslices?fieldSelector={selector}")["items"]

    def offered_count(self):
        devices = [device for one in self.slices() for device in one["spec"].get("devices", [])]
        return sum(device["attributes"].get("dra.cpu/numCPUs", {"int": 1})["int"] for device in devices)

    def booked(self):
        """The files of the claims that the node holds."""
        return self._node.run(["find", "/var/run/cdi/", "-name", "*.json"]).split()
