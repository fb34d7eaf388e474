"""Puts crun on a virtual node."""

import base64

from lab.node import Node
from lab.programs.crun import guest_archive

# Only root runs on the guest.
_BUS = """\
<busconfig>
  <type>system</type>
  <listen>systemd:</listen>
  <auth>EXTERNAL</auth>
  <policy user="root">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>
"""
# systemd joins the bus once units of these two names run.
_UNITS = {
    "dbus.socket": "[Socket]\nListenStream=/run/dbus/system_bus_socket\n",
    "dbus.service": """\
Requires=dbus.socket
After=dbus.socket
[Service]
Type=notify
ExecStart=/usr/bin/dbus-daemon --config-file=/etc/dbus.conf --nofork
StandardOutput=tty
[Install]
WantedBy=lab.service
""",
}


def install_crun(node: Node) -> None:
    """It lasts through a reboot."""
    node.run(
        ["sh", "-c", "base64 -d | tar -xC /"], stdin=base64.b64encode(guest_archive().read_bytes()).decode()
    )
    if node.cgroup_driver == "systemd":
        # Unlike runc, crun reaches systemd only through the system bus.
        node.write("/etc/dbus.conf", _BUS)
        for name, text in _UNITS.items():
            node.write(f"/etc/systemd/system/{name}", f"[Unit]\nDefaultDependencies=no\n{text}")
        node.run(["systemctl", "enable", "--now", "dbus.service"])
