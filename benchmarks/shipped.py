"""The agent as its image has it, for benchmarks that run it as a plain process.

The checkout's Python is whatever the machine has, and may differ in speed and size.
"""

import json
import shutil
import tarfile

from lab.agent_image import agent_image
from lab.programs.cache import cache_root

_ROOT = cache_root() / "agent-root"
# In a mount namespace of its own. The rest stays the node's, as it does for the peer.
_ENTER = 'mount --bind "$0/opt" /opt && mount --bind "$0/usr" /usr && exec /opt/pinfold/bin/pinfold "$@"'
PROGRAM = ("unshare", "--mount", "sh", "-c", _ENTER, str(_ROOT))


def unpack_image() -> None:
    """That of this checkout, for PROGRAM."""
    shutil.rmtree(_ROOT, ignore_errors=True)
    with tarfile.open(agent_image()[1]) as image:
        for name in json.load(image.extractfile("manifest.json"))[0]["Layers"]:
            with tarfile.open(fileobj=image.extractfile(name)) as layer:
                layer.extractall(_ROOT, filter="fully_trusted")
