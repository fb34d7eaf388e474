"""Programs that no package offers, built from the pinned Go modules in lab/tools."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from lab.errors import LabError, UnfitHostError
from lab.progress import say

TOOLS = Path(__file__).resolve().parent.parent / "tools"
_FLAGS = ("-mod=readonly", "-trimpath", "-gcflags=all=-dwarf=false")
_STAMP = "k8s.io/component-base/version"


@dataclass(frozen=True)
class Module:
    """A folder whose go.mod lists programs as tools."""

    folder: Path
    package: str = "tool"  # Go's word for all of them.
    architecture: str = ""  # Empty means the host's.

    @property
    def name(self) -> str:
        return Path(self.package).name if self._own_sources else self.folder.name

    @property
    def recipe(self) -> tuple[str, ...]:
        """All that decides what a build gives, but for the compiler."""
        own = (source.read_text() for source in self._own_sources)
        return (self._go_mod, (self.folder / "go.sum").read_text(), *self._flags, *own)

    def build(self, into: Path) -> None:
        name = self.name
        go = shutil.which("go")
        if go is None:
            needed = re.findall(r"^go (\S+)", self._go_mod, re.MULTILINE)[0]
            raise UnfitHostError(
                f"Building {name} needs Go {needed} or later, and there is no `go` on the PATH. "
                "Install it, or set PINFOLD_LAB_PROGRAMS to a folder of ready binaries."
            )
        target = f" for {self.architecture}" if self.architecture else ""
        say(f"Building {name}{target} with Go. Kubernetes takes about 7 minutes on two cores, once")
        done = subprocess.run(
            [go, "build", *self._flags, "-o", f"{into}/", self.package],
            cwd=self.folder,
            # Static, so that they also run on a virtual node. A user's go.work would replace the pins.
            env={**os.environ, "CGO_ENABLED": "0", "GOWORK": "off", "GOARCH": self.architecture},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
        if done.returncode != 0:
            complaints = [line for line in done.stderr.splitlines() if not line.startswith("go: downloading")]
            raise LabError("\n".join([f"Go cannot build {name}:", *complaints[-20:]]))

    @property
    def _own_sources(self) -> list[Path]:
        """The files of a program of the lab's own, whose package is a subfolder."""
        return sorted((self.folder / self.package).glob("*.go"))

    @property
    def _go_mod(self) -> str:
        return (self.folder / "go.mod").read_text()

    @property
    def _flags(self) -> tuple[str, ...]:
        linker = "-s -w"
        # Unstamped, Kubernetes reports v0.0.0.
        if found := re.search(r"\bk8s\.io/kubernetes (v(\d+)\.(\d+)\S+)", self._go_mod):
            for field, value in zip(("gitVersion", "gitMajor", "gitMinor"), found.groups(), strict=True):
                linker += f" -X {_STAMP}.{field}={value}"
        return (*_FLAGS, f"-ldflags={linker}")
