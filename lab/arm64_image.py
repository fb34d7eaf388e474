"""The agent's image for arm64. The Dockerfile's steps run Arm programs, so this lays out what they would."""

import hashlib
import io
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from lab import images
from lab.agent_image import REPOSITORY
from lab.base_image import base_root
from lab.programs import arm64, packaging
from lab.progress import say

_PYTHON = "3.13"  # The base's.
_VENV = "opt/pinfold"
_SETTINGS = {"Env": [f"PATH=/{_VENV}/bin:/usr/sbin:/usr/bin"], "Entrypoint": ["pinfold"], "Cmd": ["agent"]}


def write_arm64_image(source: Path, archive: Path) -> str:
    """Gives the image's name."""
    root, python = base_root("arm64"), packaging.python(_PYTHON)
    dependencies = arm64.dependencies(python)
    say("Assembling the agent's image for arm64")
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder)
        stdlib = f"usr/lib/python{_PYTHON}"
        with tarfile.open(root) as base:
            for member in base:
                if member.isfile() and member.name.startswith(f"./{stdlib}/") and member.name.endswith(".py"):
                    _copy_out(base, member, tree)
        packages = _make_venv(tree / _VENV, source)
        arm64.compile_tree(python, tree)
        shutil.copytree(dependencies, packages, dirs_exist_ok=True)
        layer = io.BytesIO(root.read_bytes())
        with tarfile.open(fileobj=layer, mode="a") as tar:
            for path in (*tree.glob(f"{stdlib}/**/__pycache__"), tree / "opt"):
                tar.add(path, f"./{path.relative_to(tree)}", filter=_for_everyone)
    name = f"{REPOSITORY}:arm64-{hashlib.sha256(layer.getbuffer()).hexdigest()[:12]}"
    images.write_images(layer.getvalue(), {name: _SETTINGS}, archive, "arm64")
    return name


def _copy_out(tar: tarfile.TarFile, member: tarfile.TarInfo, tree: Path) -> None:
    content, path = tar.extractfile(member), tree / member.name
    assert content is not None
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.read())


def _make_venv(venv: Path, source: Path) -> Path:
    """With Pinfold alone. Gives its site-packages."""
    packages = venv / f"lib/python{_PYTHON}/site-packages"
    arm64.pip_install(Path(sys.executable), packages, "--no-deps", "--no-build-isolation", source)
    for script in (packages / "bin").rename(venv / "bin").iterdir():
        # Everything before the first import starts the host's Python.
        script.write_text(f"#!/{_VENV}/bin/python\nimport" + script.read_text().partition("\nimport")[2])
    (venv / "bin/python").symlink_to("/usr/bin/python3")
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    return packages


def _for_everyone(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Whoever builds, with whatever umask: the controller does not run as root."""
    member.uid = member.gid = 0
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return member
