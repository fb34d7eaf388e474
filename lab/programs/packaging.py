"""The programs that build and install Pinfold itself, downloaded on first use."""

import hashlib
from pathlib import Path

from lab.programs.cache import cache_root, cached
from lab.programs.catalog import architecture


def helm() -> Path:
    return _from_conda("helm", "kubernetes-helm==4.2.0")


def buildah() -> Path:
    return _from_conda("buildah", "buildah==1.43.0")


def syft() -> Path:
    return _from_conda("syft", "syft==1.44.0")


def actionlint() -> Path:
    return _from_conda("actionlint", "actionlint==1.7.12")


def shellcheck() -> Path:
    return _from_conda("shellcheck", "shellcheck==0.11.0")


def shell(name: str) -> Path:
    return _from_conda(name, {"fish": "fish==4.6.0", "zsh": "zsh==5.9"}[name])


def python(version: str) -> Path:
    return _from_conda("python3", f"python={version}")


def _from_conda(program: str, spec: str) -> Path:
    entry = f"{program}-{architecture()}-{hashlib.sha256(spec.encode()).hexdigest()[:12]}"

    def fill(folder: Path) -> None:
        # Loading rattler is slow, and a warm cache does not need it.
        from lab.programs import conda

        conda.install([spec], folder, final=cache_root() / entry)

    return cached(entry, fill) / "bin" / program
