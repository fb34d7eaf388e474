"""The image for one platform, as an archive that `docker load` and `ctr images import` take."""

import io
import json
import re
import shlex
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.agent_image import agent_image
from lab.artifacts.running import run
from lab.errors import LabError
from lab.programs.catalog import architecture

LAB = "lab"


@dataclass(frozen=True)
class Builder:
    command: str  # docker, podman or buildah, with any words around it; or LAB.
    flags: Sequence[str] = ()

    def architectures(self, platforms: str) -> list[str]:
        """Those of a list such as `linux/amd64,linux/arm64`. By default, this machine's."""
        wanted = list(dict.fromkeys(platforms.split(","))) if platforms else [f"linux/{architecture()}"]
        if not all(re.fullmatch(r"linux/(amd64|arm64)", one) for one in wanted):
            raise LabError(
                f"PLATFORM is {platforms!r}. Write linux/amd64, linux/arm64, or both with a comma."
            )
        if self.command == LAB and (self.flags or wanted != [f"linux/{architecture()}"]):
            raise LabError(
                "DOCKER=lab builds for this machine, on its own base. Drop PLATFORM, BASE and ARGS."
            )
        return [one.removeprefix("linux/") for one in wanted]

    def write(self, source: Path, image: str, arch: str, archive: Path) -> None:
        if self.command == LAB:
            _copy_as(image, agent_image(source)[1], archive)
        else:
            self._build(source, image, arch, archive)
        # A builder that has only another platform's base takes that one, with a mere warning.
        if (found := _architecture_of(archive)) != arch:
            raise LabError(f"The image for {arch} came out as {found}. Give a BASE that exists for {arch}.")

    def _build(self, source: Path, image: str, arch: str, archive: Path) -> None:
        program = shlex.split(self.command)
        try:
            run(*program, "build", f"--tag={image}", f"--platform=linux/{arch}", *self.flags, source)
        except LabError as error:
            raise LabError(f"{error}\nDOCKER names the builder: docker, podman, buildah or lab.") from None
        if any(Path(word).name == "buildah" for word in program):
            run(*program, "push", image, f"docker-archive:{archive}:{image}")
        else:
            run(*program, "save", f"--output={archive}", image)


def _copy_as(image: str, original: Path, archive: Path) -> None:
    with tarfile.open(original) as old, tarfile.open(archive, "w") as new:
        for member in old:
            if member.name == "manifest.json":
                text = json.dumps([_document(old, member.name)[0] | {"RepoTags": [image]}]).encode()
                member.size = len(text)
                new.addfile(member, io.BytesIO(text))
            elif member.name != "repositories":  # The old name once more, for loaders before Docker 1.10.
                new.addfile(member, old.extractfile(member) if member.isfile() else None)


def _architecture_of(archive: Path) -> str:
    with tarfile.open(archive) as tar:
        return str(_document(tar, _document(tar, "manifest.json")[0]["Config"])["architecture"])


def _document(tar: tarfile.TarFile, name: str) -> Any:
    content = tar.extractfile(name)
    assert content is not None
    return json.load(content)
