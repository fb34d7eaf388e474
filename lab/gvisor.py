"""gVisor as a further runtime of a native node, downloaded on first use.

Debian has runsc but not its shim, so runc's shim drives it. Containers then have no log, and the first of a
pod that is stopped ends them all.
"""

import contextlib
import json
from collections.abc import Iterator

from lab import node_config
from lab.node import Node
from lab.programs import debian
from lab.programs.cache import cached
from lab.programs.catalog import architecture

_SUITE = "trixie"
_ADAPTER = "/var/lib/gvisor/runsc"
# runc's shim runs it in the container's bundle, with six words of options before the command.
_SCRIPT = r"""#!/bin/sh
run() { exec RUNSC --network=none "$@"; }
case "$7" in
create)
    # As gVisor's shim has it, the sandbox runs in the pod's own cgroup.
    pod=$(sed 's|.*"cgroupsPath":"\([^"]*\)/[^/"]*".*|\1|' config.json)
    sed -i "s|\"annotations\":{|&\"dev.gvisor.spec.cgroup-parent\":\"$pod\",|" config.json
    run "$@";;
start)
    # The container inherits these, and the shim would wait for them to close.
    run "$@" </dev/null >/dev/null 2>&1;;
kill)
    # The shim sees a container end only when its pid does, which is the sandbox's.
    [ ! -e killed ] && : >killed && kill -KILL "$(cat init.pid)"
    exit 0;;
*)
    run "$@";;
esac
"""
_HANDLER = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = {program} }}
"""


def runsc() -> str:
    folder = cached(
        f"runsc-{architecture()}-{_SUITE}",
        lambda into: debian.extract(debian.find_mirror(), _SUITE, architecture(), {"runsc": ["runsc"]}, into),
    )
    return str(folder / "runsc")


@contextlib.contextmanager
def gvisor_handlers(node: Node, *names: str) -> Iterator[None]:
    """containerd has these runtime handlers for the length of a `with` block."""
    node.write(_ADAPTER, _SCRIPT.replace("RUNSC", runsc()))
    node.run(["chmod", "+x", _ADAPTER])
    before = node.read(node_config.CONTAINERD_CONFIG)
    tables = (_HANDLER.format(name=name, program=json.dumps(_ADAPTER)) for name in names)
    node.write(node_config.CONTAINERD_CONFIG, before + "".join(tables))
    node.restart("containerd")
    try:
        yield
    finally:
        node.write(node_config.CONTAINERD_CONFIG, before)
        node.restart("containerd")
