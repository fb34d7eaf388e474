"""The agent under test: the chart's DaemonSet. It runs on from one test to the next under the same flags."""

from lab import chart
from lab.agent import AGENT_PORT, start_agent
from lab.waiting import wait_for
from pinfold.slices.stoppers import real_devices
from testing.workloads import DRA


class AgentControl:
    def __init__(self, cluster, node):
        self._cluster, self._node = cluster, node
        self._values = None  # Of the DaemonSet that is there.
        self._process = None

    @property
    def flags(self):
        return (self._values or {}).get("extraArgs", ())

    @property
    def pod(self):
        return chart.agent_pod(self._cluster)

    def ensure(self, *flags, **values):
        """The chart's defaults, with these flags for the agent and these values."""
        self._stop_process()
        values = {"extraArgs": flags} | values
        if values != self._values:
            self._values = None
            chart.install(self._cluster, values)
            self._values = values
        self.wait_until_serving()

    def begin_rollout(self, **values):
        """To values with which no agent need get ready."""
        self._values = None
        chart.install(self._cluster, values, wait=False)

    def run_outside_a_pod(self, command):
        self.stop()
        self._process = start_agent(self._node, command=command)

    def revive(self):
        """No pod with a claim can end without an agent."""
        if self._node.http_get(AGENT_PORT, "/healthz")[0] != 200:
            self.ensure(*self.flags)

    def stop(self):
        """Leave the node with neither agent nor standby."""
        self._stop_process()
        self._values = None
        chart.stop_agents(self._cluster)

    def kill(self):
        """As `stop`, but by SIGKILL, with no chance to tidy up."""
        self.kill_alone()
        self.stop()

    def kill_alone(self):
        """The standby stays."""
        self._values = None
        pod = self.pod
        pid = str(pod.pid())
        self._node.run(["kill", "-STOP", pid])
        self._cluster.api.delete(f"{chart.DAEMON_SETS}/pinfold")
        wait_for("the agent's pod to be deleted", lambda: "deletionTimestamp" in pod.get()["metadata"])
        self._node.run(["kill", "-KILL", pid], check=False)

    def pause(self):
        self._node.run(["kill", "-STOP", str(self.pod.pid())])

    def resume(self):
        self._node.run(["kill", "-CONT", str(self.pod.pid())])

    def _stop_process(self):
        if self._process:
            self._process.stop()
            self._process = None

    def wait_until_serving(self):
        wait_for(
            "the agent to be ready", lambda: self._node.http_get(AGENT_PORT, "/readyz")[0] == 200, timeout=120
        )
        wait_for("its slices", self.slices, timeout=120)

    def wait_until_unhealthy(self, check):
        """Wait until both endpoints fail for this check, and give what they say."""

        def complaint(path):
            status, text = self._node.http_get(AGENT_PORT, path)
            return status == 503 and f"{check}: " in text and f"{check}: ok" not in text and text

        return wait_for(
            f"{check} to fail", lambda: complaint("/healthz") and complaint("/readyz"), timeout=60
        )

    def slices(self):
        selector = f"spec.driver=dra.cpu,spec.nodeName={self._node.name}"
        return self._cluster.api.get(f"{DRA}/resourceslices?fieldSelector={selector}")["items"]

    def devices(self):
        return [device for one in self.slices() for device in real_devices(one["spec"])]

    def offered_count(self):
        devices = self.devices()
        return sum(device["attributes"].get("dra.cpu/numCPUs", {"int": 1})["int"] for device in devices)

    def metric(self, sample):
        """By its name and labels, as they are served. None while it is absent."""
        lines = self._node.http_get(AGENT_PORT, "/metrics")[1].splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(f"{sample} ")), None)

    def booked(self):
        """The files of the claims that the node holds."""
        return self._node.run(["find", "/var/run/cdi/", "-name", "*.json"]).split()
