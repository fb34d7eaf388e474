"""What must change for the agent to work."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from pinfold.model.errors import InputError
from pinfold.model.layout import NRI_SOCKET
from pinfold.runtime_setup.rules import validator
from pinfold.runtime_setup.rules.settings import CRI, CRI_RUNTIME, NRI, Change, Config
from pinfold.runtime_setup.rules.source import WITH_NRI, WITH_VALIDATOR, Release, Source, Table
from pinfold.runtime_setup.rules.validator import Added

CDI_FOLDER = "/var/run/cdi"


@dataclass(frozen=True)
class Plan:
    changes: tuple[Change, ...]
    socket: str
    added: Added  # Pinfold's part of the required-plugins check, once the changes hold.


def make_plan(config: Config, require_plugin: bool, added: Added) -> Plan:
    if config.release < WITH_NRI:
        raise InputError(f"containerd {config.release} has no NRI; upgrade it to {WITH_NRI} or later")
    changes = [*_for_nri(config), *_for_cdi(config)]
    if require_plugin:
        more, added = validator.require(config, added)
    else:
        more, added = validator.withdraw(config, added), {}
    socket = config.get("nri", "socket_path", default=NRI_SOCKET).value or NRI_SOCKET
    return Plan((*changes, *more), socket, added)


def plan_for_any_release(sources: Sequence[Source], require_plugin: bool, added: Added) -> Plan | None:
    """The empty plan, if the files are good whichever release reads them. That saves asking containerd."""
    if require_plugin and not added:
        return None  # Nothing shows yet that this containerd has the check.
    newer = require_plugin or sources[0].version > 2
    try:
        plans = [
            make_plan(Config(sources, release), require_plugin, added)
            for release in ([WITH_VALIDATOR] if newer else [WITH_VALIDATOR, WITH_NRI])
        ]
    except InputError:
        return None
    return plans[0] if all(not plan.changes and plan == plans[0] for plan in plans) else None


def shortfall(dump: Table, release: Release, require_plugin: bool, plan: Plan) -> list[str]:
    """What the output of `containerd config dump` still lacks."""
    if NRI not in dump.get("plugins", {}):
        return ["use a build of containerd that has the NRI plugin"]
    config = Config([Source("containerd config dump", None, "", dump)], release)
    left = make_plan(config, require_plugin, {})
    lacks = [str(change) for change in left.changes]
    if left.socket != plan.socket:
        lacks.append(f"set socket_path = {plan.socket!r}")
    return lacks


def same_place(one: str, other: str) -> bool:
    """/var/run is a link to /run."""
    return posixpath.normpath(one).removeprefix("/var") == posixpath.normpath(other).removeprefix("/var")


def _for_nri(config: Config) -> list[Change]:
    changes = []
    for source in config.sources:
        disabled = source.data.get("disabled_plugins", [])
        if {CRI, CRI_RUNTIME, *config.names(source, "cri")}.intersection(disabled):
            raise InputError(
                f"{source.path} disables the CRI plugin, so the kubelet cannot be using it; "
                "name the file of the kubelet's containerd with --containerd-config"
            )
        kept = [name for name in disabled if name not in (NRI, *config.names(source, "nri"))]
        if kept != disabled:
            changes.append(Change(source.path, ("disabled_plugins",), kept))
    for key, default in (("disable", not config.merges), ("disable_connections", False)):
        if (setting := config.get("nri", key, default=default)).value:
            changes.append(Change.of(setting, False))
    return changes


def _for_cdi(config: Config) -> list[Change]:
    changes = []
    if not (enabled := config.get("cri", "enable_cdi", default=config.merges)).value:
        changes.append(Change.of(enabled, True))
    folders = config.get("cri", "cdi_spec_dirs", default=["/etc/cdi", CDI_FOLDER])
    if not any(same_place(folder, CDI_FOLDER) for folder in folders.value):
        changes.append(Change.of(folders, [*folders.value, CDI_FOLDER]))
    return changes
