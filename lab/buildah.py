"""Runs buildah so that it reads none of the host's container settings and writes only to one folder."""

import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab.errors import CommandError
from lab.isolation import syscalls
from lab.isolation.workspace import CHECKOUT
from lab.programs.cache import cache_root
from lab.programs.packaging import buildah

# No flag moves the locks and the cache of blob digests that buildah keeps below these.
_HIDDEN = (Path("/run"), Path("/var/lib"))


class Buildah:
    def __init__(self, folder: Path) -> None:
        self._program = buildah()
        self._folder = folder
        self._policy = folder / "policy.json"
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        (folder / "registries.conf").touch()
        (folder / "storage.conf").write_text('[storage]\ndriver = "overlay"\n')
        # buildah looks for its network helper even when, as here, builds use the host's network.
        (folder / "netavark").write_text("#!/bin/sh\nexit 1\n")
        (folder / "netavark").chmod(0o755)
        (folder / "containers.conf").write_text(
            f"[engine]\nhelper_binaries_dir = [{json.dumps(str(folder))}]\n"
            f"[network]\nnetwork_config_dir = {json.dumps(str(folder / 'tmp'))}\n"
        )
        # Every image here is made here, so none may come from a registry.
        local = {"containers-storage": {"": [{"type": "insecureAcceptAnything"}]}}
        self._policy.write_text(json.dumps({"default": [{"type": "reject"}], "transports": local}))

    def __call__(self, command: str, *args: str | Path) -> str:
        """Return buildah's stdout. Failure raises CommandError."""
        storage = [f"--root={self._folder / 'images'}", f"--runroot={self._folder / 'run'}"]
        argv: list[str | Path] = [self._program, *storage, command]
        if command in ("build", "commit", "from", "push"):
            argv.append(f"--signature-policy={self._policy}")
        argv += args
        # Only the calling thread and its children move to the new namespace, whose mounts end with them.
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(self._run_apart, argv).result()
        if done.returncode != 0:
            raise CommandError(
                ["buildah", command, *map(str, args)], done.returncode, done.stdout + done.stderr
            )
        return done.stdout

    def _run_apart(self, argv: list[str | Path]) -> subprocess.CompletedProcess[str]:
        syscalls.unshare("mnt")
        syscalls.mount("none", "/", flags=syscalls.MS_REC | syscalls.MS_PRIVATE)
        resolver = Path("/etc/resolv.conf").resolve().parent
        needed = sorted({cache_root(), CHECKOUT, resolver, Path(tempfile.gettempdir()).resolve()})
        kept = {path: os.open(path, os.O_PATH) for path in needed if any(map(path.is_relative_to, _HIDDEN))}
        for folder in _HIDDEN:
            syscalls.mount("tmpfs", folder, "tmpfs")
        Path("/run/lock").mkdir()
        for path, fd in kept.items():
            path.mkdir(parents=True, exist_ok=True)
            syscalls.mount(f"/proc/self/fd/{fd}", path, flags=syscalls.MS_BIND | syscalls.MS_REC)
            os.close(fd)
        env = {
            **{name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")},
            "CONTAINERS_CONF": str(self._folder / "containers.conf"),
            "CONTAINERS_STORAGE_CONF": str(self._folder / "storage.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(self._folder / "registries.conf"),
            "PATH": f"{self._program.parent}:{os.defpath}",
            "HOME": str(self._folder),
            "TMPDIR": str(self._folder / "tmp"),
        }
        return subprocess.run(
            argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
