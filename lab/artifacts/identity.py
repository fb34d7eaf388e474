"""Which version is released, and under which image name. It is settled before anything is built."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path

from ruamel.yaml import YAML

from lab.artifacts.running import run
from lab.errors import LabError
from lab.helm import CHART_FOLDER

# What Python, Helm and image tags all accept.
_VERSION = re.compile(r"\d+\.\d+\.\d+(-(alpha|beta|rc)\.\d+)?")
# Runtimes take any other first word for an account, and the workflow would log in at a host of that name.
_HOST = r"(localhost|[a-z0-9][a-z0-9-]*(\.[a-z0-9-]+)+|[a-z0-9][a-z0-9.-]*:\d+)"
_IMAGE = re.compile(rf"(?P<repository>{_HOST}(/[a-z0-9][a-z0-9._-]*)+)(:(?P<tag>[\w.-]+))?")


@dataclass(frozen=True)
class Identity:
    version: str
    repository: str

    @property
    def image(self) -> str:
        return f"{self.repository}:{self.version}"

    @property
    def stem(self) -> str:
        return f"pinfold-{self.version}"


def require_commit(checkout: Path, tag: str = "") -> None:
    """What is built is HEAD, so neither the files nor the tag may say otherwise. The tag can come later."""
    if changes := run("git", "status", "--porcelain", cwd=checkout):
        raise LabError(f"A release is made from a commit. Commit or stash these:\n{changes.rstrip()}")
    tags, here = (run("git", "tag", *flags, cwd=checkout).split() for flags in ((), ("--points-at=HEAD",)))
    if tag in tags and tag not in here:
        raise LabError(f"The tag {tag} is on another commit. Check that one out, or release a new version.")


def identify(source: Path, image: str, tag: str = "") -> Identity:
    """`tag` is Git's, for a release that will be published."""
    version = tomllib.loads((source / "pyproject.toml").read_text())["project"]["version"]
    if not _VERSION.fullmatch(version):
        raise LabError(f"pyproject.toml has the version {version}. Write it as 1.2.3 or 1.2.3-rc.1.")
    chart = YAML(typ="safe").load(source / CHART_FOLDER / "Chart.yaml")
    for key in ("version", "appVersion"):
        if chart.get(key) != version:
            raise LabError(
                f"Chart.yaml has the {key} {chart.get(key)}, and pyproject.toml {version}. Make them equal."
            )
    if tag and tag != f"v{version}":
        raise LabError(f"The tag {tag} is on version {version}. Name it v{version}, or change the version.")
    if tag and f"## {version}" not in (source / "CHANGELOG.md").read_text().splitlines():
        raise LabError(f"CHANGELOG.md has no heading `## {version}`. Give the unreleased changes that one.")
    if not (named := _IMAGE.fullmatch(image)):
        raise LabError(f"IMAGE is {image!r}. Write HOST/PATH in lower case, as registry.example.com/pinfold.")
    if named["tag"] not in (None, version):
        raise LabError(f"IMAGE has the tag {named['tag']}, but the version is {version}. Leave the tag out.")
    return Identity(version, named["repository"])
