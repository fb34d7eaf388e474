"""The wheel, the chart's package, the plain manifests, and the checksums of all files."""

import hashlib
import re
import shutil
import sys
import tempfile
from pathlib import Path

from lab.artifacts.identity import Identity
from lab.artifacts.running import run
from lab.errors import LabError
from lab.helm import CHART_FOLDER, helm, plain_manifests

_REPOSITORY = re.compile(r"^image:\n(  #.*\n)*  repository: .*$", re.MULTILINE)


def write_wheel(source: Path, folder: Path) -> None:
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=source)


def write_chart(source: Path, identity: Identity, folder: Path) -> None:
    """The package names the release's image by default, and the manifests are rendered from it."""
    with tempfile.TemporaryDirectory() as scratch:
        chart = shutil.copytree(source / CHART_FOLDER, Path(scratch, "pinfold"))
        values = chart / "values.yaml"
        text, found = _REPOSITORY.subn(f"image:\n  repository: {identity.repository}", values.read_text())
        if found != 1:
            raise LabError("The chart's values.yaml does not start `image` with `repository`. Put it first.")
        values.write_text(text)
        shutil.copystat(source / CHART_FOLDER / values.name, values)  # The package holds its files' times.
        shutil.copy2(source / "LICENSE", chart)
        helm("package", chart, f"--destination={folder}")
    (folder / f"{identity.stem}.yaml").write_text(plain_manifests(folder / f"{identity.stem}.tgz"))


def write_checksums(folder: Path) -> None:
    lines = []
    for file in sorted(folder.iterdir()):
        with file.open("rb") as content:
            lines.append(f"{hashlib.file_digest(content, 'sha256').hexdigest()}  {file.name}\n")
    (folder / "SHA256SUMS").write_text("".join(lines))
