"""The settings with which an agent was last ready on this node. They outlast a reboot."""

import contextlib

import msgspec

from pinfold.config.keys import with_choices
from pinfold.config.programs import AgentConfig, Choices
from pinfold.host.files import Files, read_record
from pinfold.host.records import VERSION
from pinfold.model.device import CPU_DRIVER


class _Record(msgspec.Struct, rename="camel"):
    version: int
    settings: dict[str, str | bool]  # By the keys of the config file.
    expose_pcie_roots: bool
    sysfs_overlay: dict[str, str]


class LastGood:
    def __init__(self, config: AgentConfig, files: Files) -> None:
        self._config = config
        self._files = files
        self._path = config.host_path(config.kubelet_root) / "plugins" / CPU_DRIVER / "last-good-settings"

    def config(self) -> AgentConfig | None:
        """The agent's own, with those settings. None if there are none that can be read."""
        try:
            record = msgspec.json.decode(read_record(self._path), type=_Record)
            choices = Choices(record.settings, record.expose_pcie_roots, record.sysfs_overlay)
            return with_choices(self._config, choices) if record.version == VERSION else None
        except (OSError, ValueError):
            return None

    def note(self) -> None:
        """Call it when the agent is ready. With RDT alone it has no such folder, and nothing is noted."""
        choices = self._config.choices
        record = _Record(VERSION, dict(choices.settings), choices.expose_pcie_roots, dict(choices.overlay))
        with contextlib.suppress(OSError):
            self._files.replace(self._path, msgspec.json.encode(record))
            self._files.sync(self._path)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._files.remove(self._path)
