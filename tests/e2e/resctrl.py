"""resctrl on the lab's node, the kernel's or the double, and the ConfigMaps of rc-config."""

import contextlib

from lab.waiting import wait_for
from pinfold.resources.rdt.rules.schemata import parse_schemata
from testing.events import event_saying
from testing.resctrl_mount import server_command

PARENT = "/run/lab-fs"
POINT = f"{PARENT}/resctrl"
CONFIG_MAPS = "/api/v1/namespaces/rc-config/configmaps"


class NodeResctrl:
    def __init__(self, cluster, node, point=POINT):
        self._api, self._node, self._point = cluster.api, node, point
        self.node_path = f"/api/v1/nodes/{node.name}"

    def read(self, group, file):
        return self._node.read(f"{self._point}/{group}/{file}").strip()

    def groups(self):
        found = self._node.run(["sh", "-c", f"cd {self._point} && ls -d */schemata"], check=False)
        return {path.removesuffix("/schemata") for path in found.split()}

    def wait_for_groups(self, *names):
        """Those of claims aside."""
        wait_for(
            f"the groups {names}",
            lambda: {name for name in self.groups() if not name.startswith("pinfold-claim-")} == set(names),
        )

    def value(self, group, resource="L3", domain=0):
        return parse_schemata(self.read(group, "schemata")).line(resource)[domain]

    def threads(self, group):
        return set(map(int, self.read(group, "tasks").split()))

    def labels(self):
        labels = self._api.get(self.node_path)["metadata"]["labels"]
        return labels.get("RDT"), labels.get("HWDRC")

    def label_node(self, **labels):
        self._api.patch(self.node_path, {"metadata": {"labels": labels}})

    def configure(self, name, text):
        body = {"metadata": {"name": f"rc-config.{name}"}, "data": {"rc.conf": text}}
        if self._api.find(f"{CONFIG_MAPS}/rc-config.{name}"):
            self._api.patch(f"{CONFIG_MAPS}/rc-config.{name}", body)
        else:
            self._api.create(CONFIG_MAPS, body)

    def unconfigure(self, name=None):
        self._api.delete(f"{CONFIG_MAPS}/rc-config.{name}" if name else CONFIG_MAPS)

    def node_event(self, text):
        return event_saying(self._api, "/api/v1", self._node.name, text)


class Double(NodeResctrl):
    @contextlib.contextmanager
    def mounted(self):
        """Two L3s, with the ids 0 and 1 and 15 ways, and `MB` in MiB/s."""
        self._node.run(["mkdir", "-p", POINT])
        server = self._node.spawn("resctrl", server_command(POINT, "intel-2s-mbps"))
        try:
            wait_for("the double", lambda: "info" in self._node.run(["ls", POINT], check=False))
            yield
        finally:
            server.stop()


def threads_of(node, pod, container="main"):
    cgroup = pod.cgroup("cpuset", container)
    return set(map(int, node.run(["sh", "-c", f"cat {cgroup}/tasks || cat {cgroup}/cgroup.threads"]).split()))
