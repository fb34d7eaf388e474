"""Installed away from the checkout, the package serves the lab."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.deployment

CHECKOUT = Path(__file__).parents[2]


def run(*argv):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, cwd="/").stdout


@pytest.fixture(scope="module")
def environment(node, tmp_path_factory):
    """Has the runtime requirements and nothing else, so that a missing one shows."""
    if node.kind != "native":
        pytest.skip("needs a native node, which shares this machine's files")
    directory = tmp_path_factory.mktemp("installed")
    run(sys.executable, "-m", "venv", "--without-pip", directory)
    install(directory, "--no-compile", "--require-hashes", "-r", CHECKOUT / "requirements/runtime.txt")
    return directory


def install(directory, *arguments):
    run(sys.executable, "-m", "pip", "--python", directory / "bin/python", "install", "--quiet", *arguments)


def wheel(directory):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, CHECKOUT)
    return next(directory.glob("*.whl"))


def git_url(directory):
    return f"git+file://{CHECKOUT}"


@pytest.fixture(scope="module")
def _device_class(environment, agent):
    agent.ensure()


@pytest.mark.usefixtures("_device_class")
@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.lengthy)])
def test_the_installed_agent_pins_a_pod(environment, agent, workloads, tmp_path, source):
    install(environment, "--force-reinstall", "--no-deps", source(tmp_path))
    assert str(environment) in run(
        environment / "bin/python", "-c", "import pinfold; print(pinfold.__file__)"
    )
    agent.run_outside_a_pod([str(environment / "bin/pinfold")])
    assert len(workloads.pinned("db").running().cpus()) == 1
