"""The disk that is made afresh for each lab: the node's programs and this checkout's Pinfold."""

import compileall
import contextlib
import importlib.metadata
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from lab.isolation.workspace import CHECKOUT
from lab.programs import arm64
from lab.programs.catalog import Programs, architecture
from lab.vm import guest
from lab.vm.disks import write_ext4
from lab.vm.system import PAYLOAD, PYTHON

BIN = PAYLOAD / "bin"
_PROGRAMS = (
    "kubelet",
    "containerd",
    "containerd-shim-runc-v2",
    "ctr",
    "runc",
    "loopback",
    "ptp",
    "host-local",
)
_PINFOLD = f"""\
#!{PYTHON}
import sys
from pinfold.cli.main import main
sys.exit(main())
"""


def write_payload(programs: Programs, image: Path) -> None:
    with tempfile.TemporaryDirectory(dir=image.parent) as folder:
        tree = Path(folder)
        tree.chmod(0o755)
        (tree / "bin").mkdir()
        for name in _PROGRAMS:
            _place(programs[name], tree / "bin" / name)
        (tree / "bin/pinfold").write_text(_PINFOLD)
        (tree / "bin/pinfold").chmod(0o755)
        _place(Path(guest.__file__), tree / "guest.py")

        packages = tree / "python"
        projects = ["pinfold"]
        if is_native := programs.architecture == architecture():
            pinned = (CHECKOUT / "requirements/runtime.txt").read_text()
            projects += re.findall(r"^([\w.-]+)==", pinned, re.MULTILINE)
        for source, relative in _installed_files(projects):
            _place(source, packages / relative)
        shutil.copytree(CHECKOUT / "src/pinfold", packages / "pinfold", dirs_exist_ok=True)
        # The disk is read-only, so the guest would compile what lacks current bytecode at every start.
        compileall.compile_dir(packages, quiet=2)
        if not is_native:
            shutil.copytree(arm64.dependencies(Path(sys.executable)), packages, dirs_exist_ok=True)
        write_ext4(tree, image, spare_mebibytes=0)


def _installed_files(projects: Sequence[str]) -> Iterator[tuple[Path, Path]]:
    """Their files as installed here, with their names in site-packages."""
    for project in projects:
        # Some are only for other versions of Python.
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            for file in importlib.metadata.files(project) or ():
                if ".." not in file.parts and (source := Path(file.locate())).is_file():
                    yield source, Path(file)


def _place(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    # With its time, or bytecode would look stale.
    shutil.copy2(source, target)
