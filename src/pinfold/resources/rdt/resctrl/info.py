"""Reads a machine's limits from resctrl's `info` directory."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_

from pinfold.config.rdt import MountOptions
from pinfold.resources.rdt.resctrl.access import ResctrlAccess
from pinfold.resources.rdt.rules.resctrl import (
    BandwidthResource,
    BandwidthUnit,
    CacheResource,
    Monitoring,
    ResctrlInfo,
)
from pinfold.resources.rdt.rules.schemata import BANDWIDTH_NAMES, CACHE_NAMES, Schemata

_FULL_PERCENT = 100
_UNLIMITED_MIB = (1 << 32) - 1
_LOWEST_AMD_MAXIMUM = 2048


def read_info(access: ResctrlAccess, root: Schemata, highest: Mapping[str, int]) -> ResctrlInfo:
    """`highest` is each bandwidth's highest known value: no file gives the maximum, or the unit."""
    names = access.directories("info")
    closids = {name: n for name in names if (n := access.optional(f"info/{name}/num_closids", int))}
    options = access.files.mount_options() or _evident_options(access, names, highest)
    monitoring = _monitoring(access) if "L3_MON" in names else None
    return ResctrlInfo(
        caches=tuple(_cache(access, name, root) for name in CACHE_NAMES if name in names),
        bandwidths=tuple(
            _bandwidth(access, name, root, options, highest.get(name, 0), monitoring)
            for name in BANDWIDTH_NAMES
            if name in names
        ),
        monitoring=monitoring,
        options=options,
        closids=min(closids.values(), default=0),
    )


def _evident_options(access: ResctrlAccess, names: list[str], highest: Mapping[str, int]) -> MountOptions:
    """For a copy, which has no mount table."""
    return MountOptions(
        cdp="L3CODE" in names,
        cdpl2="L2CODE" in names,
        mba_mbps=highest.get("MB", 0) > _FULL_PERCENT and "MB" in names and not _is_absolute(access, "MB"),
        debug=access.identity("ctrl_hw_id") is not None,
    )


def _cache(access: ResctrlAccess, name: str, root: Schemata) -> CacheResource:
    min_bits = access.required(f"info/{name}/min_cbm_bits", int)
    sparse = access.optional(f"info/{name}/sparse_masks", int)
    # AMD's, from Linux 6.19. It has a mask for each L3, but claims lie alike in all of them.
    io_alloc = access.optional(f"info/{name}/io_alloc", str) == "enabled"
    io_ways = access.required(f"info/{name}/io_alloc_cbm", _all_masks) if io_alloc else 0
    return CacheResource(
        name=name,
        domains=tuple(root.line(name)),
        closids=access.required(f"info/{name}/num_closids", int),
        full_mask=access.required(f"info/{name}/cbm_mask", _mask),
        min_bits=min_bits,
        shareable_bits=(access.optional(f"info/{name}/shareable_bits", _mask) or 0) | io_ways,
        # Before the file existed, only AMD took masks with gaps, and only AMD took empty ones.
        sparse=min_bits == 0 if sparse is None else bool(sparse),
        io_alloc=io_alloc,
    )


def _bandwidth(
    access: ResctrlAccess,
    name: str,
    root: Schemata,
    options: MountOptions,
    highest: int,
    monitoring: Monitoring | None,
) -> BandwidthResource:
    percent = BandwidthResource(
        name=name,
        domains=tuple(root.line(name)),
        closids=access.required(f"info/{name}/num_closids", int),
        unit=BandwidthUnit.PERCENT,
        minimum=access.required(f"info/{name}/min_bandwidth", int),
        maximum=_FULL_PERCENT,
        step=max(access.required(f"info/{name}/bandwidth_gran", int), 1),
        thread_throttle_mode=access.optional(f"info/{name}/thread_throttle_mode", str),
    )
    if name == "MB" and options.mba_mbps:
        return replace(percent, unit=BandwidthUnit.MIB_PER_SECOND, minimum=0, maximum=_UNLIMITED_MIB, step=1)
    if _is_absolute(access, name):
        # The maximum is a power of two, so no lower than the first that holds every value seen.
        maximum = 1 << (max(highest, _LOWEST_AMD_MAXIMUM) - 1).bit_length()
        return replace(percent, unit=BandwidthUnit.EIGHTH_GB_PER_SECOND, maximum=maximum)
    return replace(percent, steerable=monitoring is not None and _is_steerable(access, name, monitoring))


def _is_steerable(access: ResctrlAccess, name: str, monitoring: Monitoring) -> bool:
    """The kernel steers by local traffic, which under Sub-NUMA Clustering it does not count by L3."""
    if "mbm_local_bytes" not in monitoring.features or not access.required(f"info/{name}/delay_linear", int):
        return False
    first = next(iter(access.numbered("mon_data", "mon_L3_").values()), None)
    return first is None or not access.numbered(f"mon_data/{first}", "mon_sub_L3_")


def _is_absolute(access: ResctrlAccess, name: str) -> bool:
    """AMD's scale is the only one that is not linear and starts at nothing."""
    linear = access.required(f"info/{name}/delay_linear", int)
    return not linear and access.required(f"info/{name}/min_bandwidth", int) == 0


def _monitoring(access: ResctrlAccess) -> Monitoring:
    features = access.required("info/L3_MON/mon_features", str.split)
    return Monitoring(
        rmids=access.required("info/L3_MON/num_rmids", int),
        # AMD lists the files that configure an event among the events.
        features=tuple(feature for feature in features if not feature.endswith("_config")),
        domains=tuple(access.numbered("mon_data", "mon_L3_")),
    )


def _mask(text: str) -> int:
    return int(text, 16)


def _all_masks(text: str) -> int:
    """Of a line such as `0=ff;1=f0`."""
    return reduce(or_, (_mask(entry.partition("=")[2]) for entry in text.split(";")))
