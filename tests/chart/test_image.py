"""What is in the image that the lab builds from the Dockerfile."""

import json
import os
import tarfile
from pathlib import PurePosixPath

import pytest

from lab.agent_image import agent_image
from lab.errors import UnfitHostError
from lab.isolation.workspace import CHECKOUT


@pytest.fixture(scope="module")
def archive():
    try:
        _, path = agent_image()
    except UnfitHostError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must build the image. {error}", pytrace=False)
        pytest.skip(str(error))
    with tarfile.open(path) as tar:
        yield tar


@pytest.fixture(scope="module")
def manifest(archive):
    return json.load(archive.extractfile("manifest.json"))[0]


@pytest.fixture(scope="module")
def layers(archive, manifest):
    def members(layer):
        with tarfile.open(fileobj=archive.extractfile(layer)) as tar:
            return {PurePosixPath("/", member.name): member for member in tar}

    return [members(layer) for layer in manifest["Layers"]]


@pytest.fixture(scope="module")
def files(layers):
    return {path: member for layer in layers for path, member in layer.items()}


def test_it_runs_the_agent_and_answers_to_the_names_of_dra_driver_cpu(archive, manifest, files):
    config = json.load(archive.extractfile(manifest["Config"]))["config"]
    assert (config["Entrypoint"], config["Cmd"]) == (["pinfold"], ["agent"])
    for link in ("/dracpu", "/dracpu-gatherinfo"):
        assert files[PurePosixPath(files[PurePosixPath(link)].linkname)].mode & 0o111


def test_nothing_is_compiled_at_start_up(files):
    compiled = {path.parent.parent / path.name.partition(".")[0] for path in files if path.suffix == ".pyc"}
    sources = {
        path.parent / path.name.partition(".")[0]
        for path in files
        if path.suffix == ".py" and {"pinfold", "asyncio", "encodings"} & set(path.parts)
    }
    assert len(sources) > 100
    assert sources - compiled == set()
    ours = {path.relative_to(CHECKOUT / "src") for path in (CHECKOUT / "src").rglob("*.py")}
    shipped = {str(path).partition("/site-packages/")[2] for path in files}
    assert {f"{path}c" for path in ours} - shipped == set()


def test_the_build_leaves_neither_its_tools_nor_the_hosts_settings(files):
    left = [
        path
        for path, member in files.items()
        if path.name in ("pip", "pip3", "hatchling") or (path.match("/etc/pip*") and member.size)
    ]
    assert left == []


def test_a_change_of_the_source_replaces_one_small_layer(layers):
    assert [any(path.match("pinfold/cli/main.pyc") for path in layer) for layer in layers].index(True) == len(
        layers
    ) - 1
    assert sum(member.size for member in layers[-1].values()) < 5 * 10**6
