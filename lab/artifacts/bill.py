"""An image's bill of materials, in CycloneDX: what syft finds in the archive itself."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from lab.artifacts.identity import Identity
from lab.artifacts.running import run
from lab.errors import LabError
from lab.programs.packaging import syft

# A pin with a marker is absent from some images.
_PIN = re.compile(r"^([\w.-]+)==(\S+) \\$", re.MULTILINE)


def write_bill(source: Path, identity: Identity, archive: Path) -> None:
    bill = archive.with_suffix(".cdx.json")
    with tempfile.TemporaryDirectory() as home:
        run(
            *(syft(), "scan", f"docker-archive:{archive}", f"--output=cyclonedx-json={bill}"),
            *(f"--source-name={identity.repository}", f"--source-version={identity.version}"),
            cwd=Path(home),
            env={
                "HOME": home,
                "TMPDIR": home,
                "SYFT_CHECK_FOR_APP_UPDATE": "false",
                "SYFT_FILE_METADATA_SELECTION": "none",
            },
        )
    check_bill(source, identity, json.loads(bill.read_text()).get("components", []))


def check_bill(source: Path, identity: Identity, components: Sequence[Mapping[str, str]]) -> None:
    """It must list this version of Pinfold, and of each package that is locked."""
    pins = _PIN.findall((source / "requirements/runtime.txt").read_text())
    listed = {
        (canonicalize_name(one["name"]), one.get("version"))
        for one in components
        if one.get("purl", "").startswith("pkg:pypi/")
    }
    wanted = [("pinfold", str(Version(identity.version))), *pins]
    if lacking := [f"{name} {version}" for name, version in wanted if (name, version) not in listed]:
        raise LabError(f"The image's bill of materials lacks {', '.join(lacking)}. Check the Dockerfile.")
