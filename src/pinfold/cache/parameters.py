"""A claim's opaque parameters for `dra.cache`."""

from pinfold.cache.ceiling import parse_ceiling
from pinfold.model.allocation import narrowness, section
from pinfold.model.claim import Claim
from pinfold.model.errors import ClaimError, InputError
from pinfold.model.rdt import Ceiling

_KEY = "maxBandwidth"


def max_bandwidth(claim: Claim, request: str) -> Ceiling | None:
    """The claim beats the class, then the narrower config."""
    by_rank: dict[tuple[bool, int], set[Ceiling | None]] = {}
    for config in claim.configs:
        if (rank := narrowness(config, request)) is None:
            continue
        values = section(config, "cacheConfig", (_KEY,), f"{_KEY}: 30%")
        if _KEY in values:
            try:
                ceiling = parse_ceiling(f"{values[_KEY]!s:.200}")
            except InputError as error:
                raise ClaimError(f"cacheConfig.{_KEY}: {error}") from None
            by_rank.setdefault((not config.from_class, rank), set()).add(ceiling)
    first, *others = by_rank[max(by_rank)] if by_rank else {None}
    if others:
        raise ClaimError(f"two configs of equal rank set {_KEY} of request {request!r}; keep one")
    return first
