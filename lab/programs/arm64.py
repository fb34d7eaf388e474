"""What an arm64 node runs, made on a host that cannot run it."""

import hashlib
import subprocess
import sys
from pathlib import Path

from lab.errors import CommandError
from lab.isolation.workspace import CHECKOUT
from lab.programs import debian, go
from lab.programs.cache import cached
from lab.programs.catalog import Programs
from lab.progress import say

_SUITE = "trixie"
_GLIBC_MINOR = 41  # That suite's.
_DEBIAN = {
    "containerd": ("containerd", "containerd-shim-runc-v2", "ctr"),
    "runc": ("runc",),
    "containernetworking-plugins": ("loopback", "ptp", "host-local"),
    "busybox-static": ("busybox",),
}
_REQUIREMENTS = CHECKOUT / "requirements/runtime.txt"


def node_programs(kubernetes: str) -> Programs:
    """Debian's programs, and the kubelet of a release in lab/tools. Made on first use."""
    module = go.Module(go.TOOLS / f"kubernetes-{kubernetes}", "k8s.io/kubernetes/cmd/kubelet", "arm64")

    def fill(folder: Path) -> None:
        debian.extract(debian.find_mirror(), _SUITE, "arm64", _DEBIAN, folder)

    debs = cached(f"debian-arm64-{_digest(_SUITE, _DEBIAN)}", fill)
    kubelet = cached(f"kubelet-{kubernetes}-arm64-{_digest(module.recipe)}", module.build)
    return Programs((kubelet, debs), "arm64")


def dependencies(python: Path) -> Path:
    """The hashed requirements as a site-packages folder, for the version of that Python of the host's."""
    # pip takes a platform as it is written, and not as that glibc or an older one.
    platforms = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, _GLIBC_MINOR + 1))]

    def fill(folder: Path) -> None:
        say("Installing the hashed requirements for arm64")
        pip_install(
            python,
            folder,
            *("--require-hashes", "--only-binary=:all:", f"--requirement={_REQUIREMENTS}"),
            *(f"--platform={platform}_aarch64" for platform in platforms),
        )
        compile_tree(python, folder)

    recipe = (_run(python, "--version"), platforms, _REQUIREMENTS.read_text())
    return cached(f"requirements-arm64-{_digest(*recipe)}", fill)


def pip_install(python: Path, target: Path, *arguments: str | Path) -> None:
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check", f"--python={python}")
    _run(*pip, "install", "--quiet", "--no-compile", f"--target={target}", *arguments)


def compile_tree(python: Path, folder: Path) -> None:
    """Bytecode is the same on every architecture, and slow to make under emulation."""
    _run(python, "-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", "-s", folder, folder)


def _run(*argv: str | Path) -> str:
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode != 0:
        raise CommandError(list(map(str, argv)), done.returncode, done.stdout + done.stderr)
    return done.stdout


def _digest(*recipe: object) -> str:
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:12]
