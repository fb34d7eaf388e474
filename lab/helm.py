"""Runs helm on Pinfold's chart. `python -m lab.helm` rewrites the plain manifests."""

import json
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lab.errors import CommandError
from lab.isolation.workspace import CHECKOUT
from lab.programs import packaging

CHART_FOLDER = "deploy/helm/pinfold"
CHART = CHECKOUT / CHART_FOLDER
MANIFESTS = CHECKOUT / "deploy/pinfold.yaml"
RELEASE = "pinfold"
NAMESPACE = "kube-system"

Values = Mapping[str, Any]


def helm(*args: str | Path, values: Values | None = None, kubeconfig: Path | None = None) -> str:
    """Return helm's stdout. It sees neither the user's cluster nor their settings."""
    words = [*map(str, args), f"--namespace={NAMESPACE}", *([] if values is None else ["--values=-"])]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [packaging.helm(), *words],
            env={"HOME": home, "KUBECONFIG": str(kubeconfig or Path(home, "none"))},
            input=json.dumps(values),
            capture_output=True,
            errors="replace",
            timeout=300,
        )
    if done.returncode != 0:
        raise CommandError(["helm", *words], done.returncode, done.stdout + done.stderr)
    return done.stdout


def render(values: Values | None = None) -> str:
    """The release's own objects. A hook's would run at once if they were applied with them."""
    return helm("template", RELEASE, CHART, "--kube-version=1.34.2", "--no-hooks", values=values)


def device_classes() -> str:
    return helm("template", RELEASE, CHART, "--kube-version=1.34.2", "--show-only=templates/deviceclass.yaml")


def plain_manifests(chart: Path = CHART) -> str:
    text = helm("template", RELEASE, chart, "--kube-version=1.34.2", "--include-crds", "--no-hooks")
    lines = [line for line in text.splitlines() if line and not line.startswith("# Source: ")]
    return "\n".join(["# Generated from deploy/helm/pinfold by `make manifests`.", *lines, ""])


if __name__ == "__main__":
    MANIFESTS.write_text(plain_manifests())
