"""A seal keeps a claimant from starting unless an agent has confined it.

A runtime applies CDI before it calls NRI. A grant's CDI spec mounts a source that cannot exist, and only
the agent's reply replaces that mount. It does not remove it: NRI 0.6 drops a removal.
"""

from typing import Any

# Nobody can make a file in /proc. A runtime's error quotes the path.
SEALED = "/proc/pinfold/no-agent-has-confined-this-container"
OPENED = "/dev/null"
# In the root, since a volume can lie over any other folder. The resource's name follows.
SEAL_PREFIX = "/.pinfold-"


def seal_mount(resource: str) -> dict[str, Any]:
    """For the `mounts` of a CDI device."""
    return {"hostPath": SEALED, "containerPath": SEAL_PREFIX + resource, "type": "bind", "options": ["bind"]}
