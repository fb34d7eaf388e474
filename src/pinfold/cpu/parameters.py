"""A claim's opaque parameters for `dra.cpu`."""

from pinfold.model.claim import Claim, OpaqueConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError, InputError

_FORM = 'write {apiVersion: v1alpha1, cpuConfig: {cpuset: "2-5"}}'


def named_cpus(claim: Claim, request: str) -> CpuSet | None:
    """The exact CPUs that the claim names for a request (`parent` or `parent/sub`), if it does."""
    names = {request, request.partition("/")[0]}
    found = [
        cpus
        for config in claim.configs
        if (not config.requests or names & set(config.requests)) and (cpus := _cpuset(config)) is not None
    ]
    if len(found) > 1:
        raise ClaimError(f"{len(found)} configs name a cpuset for request {request!r}; keep one")
    return found[0] if found else None


def _cpuset(config: OpaqueConfig) -> CpuSet | None:
    parameters = config.parameters
    if not isinstance(parameters, dict):
        raise ClaimError(f"the opaque parameters are not an object; {_FORM}")
    if (version := parameters.get("apiVersion")) != "v1alpha1":
        raise ClaimError(f"the opaque parameters have apiVersion {version!r:.80}; {_FORM}")
    cpu_config = parameters.get("cpuConfig", {})
    if not isinstance(cpu_config, dict):
        raise ClaimError(f"cpuConfig is not an object; {_FORM}")
    if (text := cpu_config.get("cpuset")) is None:
        return None
    if config.from_class:
        raise ClaimError("a DeviceClass cannot name a cpuset; move cpuConfig.cpuset to the claim")
    if not isinstance(text, str):
        raise ClaimError(f"cpuConfig.cpuset is not a string; {_FORM}")
    try:
        return CpuSet.parse(text)
    except InputError as error:
        raise ClaimError(f"cpuConfig.cpuset: {error}") from None
