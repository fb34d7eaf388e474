"""A claim's opaque parameters for `dra.memory`."""

from pathlib import PurePosixPath

from pinfold.model.allocation import narrowness, section
from pinfold.model.claim import Claim
from pinfold.model.errors import ClaimError

_EXAMPLE = "mountPath: /dev/hugepages"
_MAX_PATH = 1024
# The runtime needs these as they are.
_KEPT = ("/proc", "/sys", "/dev/pts")


def mount_path(claim: Claim, request: str, *, huge: bool) -> str:
    """Where a request's hugetlbfs goes, or nothing. The claim beats the class, then the narrower config."""
    by_rank: dict[tuple[bool, int], set[str]] = {}
    for config in claim.configs:
        if (rank := narrowness(config, request)) is None:
            continue
        values = section(config, "memoryConfig", ("mountPath",), _EXAMPLE)
        if "mountPath" in values:
            by_rank.setdefault((not config.from_class, rank), set()).add(_path(values["mountPath"]))
            if not huge and not config.from_class and request in config.requests:
                raise ClaimError(
                    f"request {request!r} has a mountPath but no hugepages; move it to a request for some"
                )
    if not huge or not by_rank:
        return ""
    first, *others = sorted(by_rank[max(by_rank)])
    if others:
        raise ClaimError(f"two configs of equal rank mount request {request!r}, at {first} and {others[0]}")
    return first


def _path(value: object) -> str:
    is_text = isinstance(value, str) and value.isprintable() and len(value) <= _MAX_PATH
    path = PurePosixPath(str(value))
    if not is_text or path.root != "/" or ".." in path.parts:
        raise ClaimError(f"memoryConfig.mountPath {value!r:.80} is no absolute path; write {_EXAMPLE}")
    if str(path) in ("/", "/dev") or any(map(path.is_relative_to, _KEPT)):
        raise ClaimError(f"no container can start with hugetlbfs at {path}; write {_EXAMPLE}")
    return str(path)
