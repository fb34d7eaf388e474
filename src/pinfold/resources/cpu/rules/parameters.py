"""A claim's opaque parameters for `dra.cpu`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TypeVar

from pinfold.model.alignment import Alignment
from pinfold.model.allocation import hint, narrowness, read_alignment, section
from pinfold.model.claim import Claim, OpaqueConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError, InvalidClaimError
from pinfold.model.tuning import NO_TUNING, Tuning, parse_frequency, parse_governor, parse_latency
from pinfold.resources.cpu.rules.placement.place import Placement

_TUNING_KEYS = ("quiet", "keepInterrupts", "maxWakeLatency", "governor", "minFrequency", "maxFrequency")
# Those that dra-driver-cpu lacks.
_OWN_KEYS = ("placement", "wholeCores", "sharedPool", "relocatable", "lendIdle", "alignment", *_TUNING_KEYS)
_KEYS = ("cpuset", *_OWN_KEYS)
MAX_KEYS = 32

_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Parameters:
    placement: Placement = Placement.PACKED
    whole_cores: bool = False
    shared_pool: bool = False
    cpuset: CpuSet | None = None  # The exact CPUs, where the claim names them.
    tuning: Tuning = NO_TUNING
    relocatable: bool = False
    lends_idle: bool = False
    alignment: Alignment | None = None  # None: the node's default.


_DEFAULTS = Parameters()


@dataclass(frozen=True, slots=True)
class _Config:
    values: Mapping[str, object]
    from_claim: bool
    narrowness: int


def parameters_for(claim: Claim, request: str) -> Parameters:
    """What holds for a request (`parent` or `parent/sub`). Raises InvalidClaimError."""
    if not claim.configs:
        return _DEFAULTS
    configs = [
        _Config(_values(config), not config.from_class, rank)
        for config in claim.configs
        if (rank := narrowness(config, request)) is not None
    ]
    cpuset = _named_cpus(configs)
    # A claim that names its CPUs overrides its class's placement, and stays there.
    placing = [config for config in configs if config.from_claim or cpuset is None]
    placement = _setting(placing, "placement", _placement)
    whole_cores = _setting(configs, "wholeCores", _switch)
    if cpuset is not None and placement not in (None, Placement.PACKED):
        raise InvalidClaimError(
            f"cpuConfig.cpuset leaves placement {placement} nothing to choose; drop one of them"
        )
    if (relocatable := bool(_setting(placing, "relocatable", _switch))) and cpuset is not None:
        raise InvalidClaimError("a claim that names its cpuset cannot be relocatable; drop one of them")
    if whole_cores and placement is Placement.SPREAD_CORES:
        raise InvalidClaimError(
            "placement spread-cores takes single threads, which contradicts wholeCores; "
            "set wholeCores: false or choose another placement"
        )
    shared_pool = _setting(configs, "sharedPool", _switch)
    tuning = _tuning(configs)
    if whole_cores is None:  # A busy sibling would undo the quiet.
        whole_cores = tuning.quiet and placement is not Placement.SPREAD_CORES
    if (lends_idle := bool(_setting(configs, "lendIdle", _switch))) and tuning.quiet:
        raise InvalidClaimError(
            "cpuConfig.lendIdle lets other pods onto the CPUs, which contradicts quiet; drop one of them"
        )
    alignment = _setting(configs, "alignment", lambda key, value: read_alignment(f"cpuConfig.{key}", value))
    rest = tuning, relocatable, lends_idle, alignment
    return Parameters(placement or Placement.PACKED, whole_cores, bool(shared_pool), cpuset, *rest)


def _tuning(configs: Sequence[_Config]) -> Tuning:
    lowest, highest = (_setting(configs, f"{end}Frequency", _text(parse_frequency)) for end in ("min", "max"))
    if lowest and highest and lowest > highest:
        raise InvalidClaimError("cpuConfig.minFrequency is above maxFrequency; swap them, or drop one")
    return Tuning(
        quiet=bool(_setting(configs, "quiet", _switch)),
        keep_interrupts=bool(_setting(configs, "keepInterrupts", _switch)),
        max_wake_latency=_setting(configs, "maxWakeLatency", _text(parse_latency)),
        governor=_setting(configs, "governor", _text(parse_governor)),
        min_frequency=lowest,
        max_frequency=highest,
    )


def _values(config: OpaqueConfig) -> Mapping[str, object]:
    parameters = config.parameters
    values = parameters.get("cpuConfig") if isinstance(parameters, dict) else None
    # dra-driver-cpu ignores unknown keys, so a config that was written for it may have some.
    if isinstance(parameters, dict) and isinstance(values, dict) and values.get("cpuset") is not None:
        unknown = (values.keys() - {"cpuset"}) | parameters.keys()
        if len(unknown) > MAX_KEYS:  # Each is searched for a misspelling, which is slow.
            raise InvalidClaimError(
                f"the opaque parameters have {len(unknown)} keys beside cpuset, and the limit is {MAX_KEYS}; "
                "remove those that mean nothing"
            )
        if not any(map(_resembles_own_key, unknown)):
            theirs = {"apiVersion": parameters.get("apiVersion"), "cpuConfig": {"cpuset": values["cpuset"]}}
            config = replace(config, parameters=theirs)
    return section(config, "cpuConfig", _KEYS, "placement: packed")


def _resembles_own_key(key: object) -> bool:
    return bool(get_close_matches(str(key)[:80].lower(), [own.lower() for own in _OWN_KEYS], cutoff=0.8))


def _setting(configs: Iterable[_Config], key: str, read: Callable[[str, object], _Value]) -> _Value | None:
    """The claim beats the class, and then the narrower config wins. Every value is checked."""
    by_rank: dict[tuple[bool, int], list[_Value]] = {}
    for config in configs:
        if key in config.values:
            value = read(key, config.values[key])
            by_rank.setdefault((config.from_claim, config.narrowness), []).append(value)
    if not by_rank:
        return None
    first, *others = dict.fromkeys(by_rank[max(by_rank)])
    if others:
        both = f"{first} and {others[0]}".lower()
        raise InvalidClaimError(f"two configs of equal rank set cpuConfig.{key}, to {both}; keep one")
    return first


def _placement(key: str, value: object) -> Placement:
    names = {placement.value: placement.value for placement in Placement}
    if not isinstance(value, str) or value not in names:
        raise InvalidClaimError(f"cpuConfig.{key} cannot be {value!r:.80}; {hint(value, names)}")
    return Placement(value)


def _switch(key: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InvalidClaimError(
            f"cpuConfig.{key} cannot be {value!r:.80}; write true or false, without quotes"
        )
    return value


def _text(parse: Callable[[str], _Value]) -> Callable[[str, object], _Value]:
    def read(key: str, value: object) -> _Value:
        try:  # Of other types, only a latency of 0 passes.
            return parse(value if isinstance(value, str) else repr(value))
        except InputError as error:
            raise InvalidClaimError(f"cpuConfig.{key}: {error}") from None

    return read


def _named_cpus(configs: Sequence[_Config]) -> CpuSet | None:
    naming = [config for config in configs if "cpuset" in config.values]
    if not naming:
        return None
    if not all(config.from_claim for config in naming):
        raise InvalidClaimError("a DeviceClass cannot name a cpuset; move cpuConfig.cpuset to the claim")
    if len(naming) > 1:
        raise InvalidClaimError(f"{len(naming)} configs name a cpuset; keep one")
    if not isinstance(text := naming[0].values["cpuset"], str):
        raise InvalidClaimError('cpuConfig.cpuset is not a string; write it in quotes, such as "2-5"')
    try:
        return CpuSet.parse(text)
    except InputError as error:
        raise InvalidClaimError(f"cpuConfig.cpuset: {error}") from None
