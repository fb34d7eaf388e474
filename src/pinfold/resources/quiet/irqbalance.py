"""irqbalance's bans, through its socket. It is never restarted, and its files are left alone."""

import errno
import re
import socket
from pathlib import Path

from pinfold.resources.quiet.masks import parse_mask
from pinfold.resources.quiet.rules.settings import BANS, Kind, Setting

_PATIENCE_SECONDS = 1.0
_LONGEST_COMMAND = 499  # It reads no more, and would obey the part that fits.
_SETUP = re.compile(r"SLEEP .*BANNED ([0-9a-f,]+)")
_COMMANDS = {Kind.BANNED_CPUS: ("cpus", "NULL"), Kind.BANNED_IRQS: ("ban irqs", "NONE")}


class Irqbalance:
    """A socket's name has its daemon's pid. So one that is restarted, and has forgotten, is a new setting."""

    def __init__(self, root: Path) -> None:
        self._folder = root / "run/irqbalance"

    def settings(self) -> list[Setting]:
        sockets = sorted(self._folder.glob("irqbalance*.sock"))
        return [Setting(kind, path.name) for path in sockets for kind in sorted(BANS)]

    def read(self, setting: Setting) -> str:
        if (setup := _SETUP.fullmatch(self._send(setting.name, "setup"))) is None:
            raise ValueError("irqbalance's answer has no ban")
        if setting.kind is Kind.BANNED_CPUS:
            return str(parse_mask(setup[1]))
        return " ".join(sorted(set(re.findall(r"IRQ ([0-9]+)", setup[0])), key=int))

    def write(self, setting: Setting, value: str) -> None:
        name, nothing = _COMMANDS[setting.kind]
        if len(command := f"settings {name} {value or nothing}") > _LONGEST_COMMAND:
            raise OSError(errno.EMSGSIZE, "the list is longer than irqbalance takes")
        self._send(setting.name, command)

    def _send(self, name: str, command: str) -> str:
        with socket.socket(socket.AF_UNIX) as line:
            line.settimeout(_PATIENCE_SECONDS)
            try:
                line.connect(str(self._folder / name))
            except ConnectionRefusedError:
                raise FileNotFoundError(errno.ENOENT, "a killed irqbalance has left its socket") from None
            line.sendall(command.encode())
            with line.makefile(errors="replace") as answer:
                return answer.read()
