"""Runs test files inside a virtual node, which has Pinfold but no pytest."""

import base64
import importlib.util
import io
import zipfile
from functools import cache
from pathlib import Path

from lab.isolation.workspace import CHECKOUT
from lab.vm.system import PYTHON

CONTRACT = CHECKOUT / "tests/unit/resources/rdt/test_resctrl_contract.py"
_FOLDER = "/run/guest-pytest"
_PACKAGES = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging")


def run_in_guest(node, files, *words, **variables):
    """Gives pytest's report. A failure raises an error that has it."""
    for file in files:
        node.write(f"{_FOLDER}/{file.name}", file.read_text())
    node.run(["sh", "-c", f"base64 -d > {_FOLDER}/modules.zip"], stdin=_modules())
    variables |= {"PYTHONPATH": f"{_FOLDER}/modules.zip", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    argv = [
        *("env", *(f"{name}={value}" for name, value in variables.items())),
        *(PYTHON, "-m", "pytest", "-q", "-rs", "--tb=short", "-p", "no:cacheprovider", *words),
        *(f"{_FOLDER}/{file.name}" for file in files),
    ]
    return node.run(argv, timeout=600)


@cache
def _modules():
    """As bytecode, since compiling is slow under emulation."""
    content = io.BytesIO()
    with zipfile.PyZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in _PACKAGES:
            origin = Path(importlib.util.find_spec(name).origin)
            archive.writepy(origin.parent if origin.stem == "__init__" else origin)
        archive.writepy(CHECKOUT / "testing")
    return base64.b64encode(content.getvalue()).decode()
