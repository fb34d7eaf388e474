"""Quiet claims, and the node's host as its kernel shows it."""

import json
import re
from pathlib import Path

from lab.vm.system import PYTHON
from lab.waiting import wait_for
from pinfold.model.cpuset import CpuSet
from testing.workloads import container, request

_POWER = {"minWakeLatency": "0us", "allowedGovernors": "performance"}
VALUES = {"config": {"quietCPUs": True, "reservedCPUs": "0", "quietExempt": "pinned.service", **_POWER}}
_FOLDER = "/run/quiet-tests"


def claim(workloads, name, *more, device_class="dra.cpu-quiet", **cpu_config):
    parameters = {"apiVersion": "v1alpha1", "cpuConfig": cpu_config} if cpu_config else None
    workloads.claim(name, request(2, deviceClassName=device_class), *more, parameters=parameters)


def quiet_pod(workloads, name, *more, **cpu_config):
    claim(workloads, name, *more, **cpu_config)
    return workloads.pod(name, container(claims=[name]))


def ready_data(workloads, name):
    def data():
        devices = workloads.cluster.api.get(f"{workloads.claims}/{name}")["status"].get("devices", ())
        return next((one["data"] for one in devices if one["conditions"][0]["status"] == "True"), None)

    return wait_for(f"claim {name} to be Ready", data, timeout=60)


class Guest:
    def __init__(self, node):
        self.node = node
        for path in Path(__file__).with_name("guest").glob("*.py"):
            node.write(f"{_FOLDER}/{path.name}", path.read_text())

    def command(self, program, *words):
        return [PYTHON, f"{_FOLDER}/{program}.py", *words]

    def run(self, program, *words):
        return json.loads(self.node.run(self.command(program, *words), timeout=800))

    def settings(self):
        return {name: CpuSet.of(cpus) for name, cpus in self.run("settings").items()}

    def on(self, cpus):
        """The parts of the host that may run on any of them."""
        return sorted(name for name, own in self.settings().items() if own & cpus)

    def wait_until(self, description, offenders):
        """`offenders` gives names, and the last of them show in a failure."""

        def are_gone():
            assert not (found := offenders()), found
            return True

        wait_for(description, are_gone, timeout=60, interval=1)

    def wait_until_off(self, cpus, but=()):
        self.wait_until(f"the host to leave {cpus}", lambda: [one for one in self.on(cpus) if one not in but])

    def wait_until_as(self, before):
        def changed():
            return {name: now for name, now in self.settings().items() if before.get(name, now) != now}

        self.wait_until("every setting to be restored", changed)

    def nic(self):
        """Its PCI address, and its interrupts."""
        path = self.node.run(["readlink", "-f", "/sys/class/net/eth0"])
        [address] = re.findall(r"([0-9a-f:.]{12})/virtio", path)
        irqs = self.node.run(["ls", f"/sys/bus/pci/devices/{address}/msi_irqs"]).split()
        return address, sorted(irqs, key=int)

    def start_service(self, name, command, *lines):
        """Gives its pid."""
        unit = ["[Unit]", "DefaultDependencies=no", "[Service]", f"ExecStart={command}", *lines]
        self.node.write(f"/run/systemd/system/{name}.service", "\n".join([*unit, ""]))
        self.node.run(["systemctl", "start", name])
        return self.pid_of(name)

    def pid_of(self, service):
        return int(self.node.run(["systemctl", "show", "--property=MainPID", "--value", service]))
