"""A `--restart-command` for any node, also one whose containerd no init system runs."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from lab.node import Node

_FOLDER = "/run/lab-restarter"
_REQUEST = f"{_FOLDER}/request"
_SCRIPT = f"""\
: > {_REQUEST}
for _ in $(seq 1200); do
    [ -e {_REQUEST} ] || exit 0
    sleep 0.1
done
echo "the lab did not restart containerd" >&2
exit 1
"""


@contextlib.contextmanager
def containerd_restarter(node: Node) -> Iterator[str]:
    """Give a command that, run on the node during the block, has `node.restart("containerd")` called."""
    node.write(f"{_FOLDER}/restart", _SCRIPT)
    over = threading.Event()

    def serve() -> None:
        while not over.wait(0.2):
            if node.run(["find", _FOLDER, "-name", "request"]):
                node.restart("containerd")
                node.run(["rm", _REQUEST])

    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(serve)
        try:
            yield f"/bin/sh {_FOLDER}/restart"
        finally:
            over.set()
            serving.result()
