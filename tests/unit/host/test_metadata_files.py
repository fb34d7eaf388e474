import json

import pytest

from pinfold.host.files import Files
from pinfold.host.metadata import MetadataFiles
from pinfold.model.claim import AllocationResult, ClaimRef
from pinfold.model.granted import Granted, GrantedDevice

A, AB = ClaimRef("default", "a", "uid-a"), ClaimRef("default", "ab", "uid-ab")


@pytest.fixture
def metadata(tmp_path):
    (tmp_path / "cdi").mkdir()
    return MetadataFiles("dra.cpu", tmp_path / "cdi", tmp_path / "kubelet", tmp_path / "kubelet", Files())


def granted(claim, cpus="1"):
    results = (AllocationResult(request, "n", "device", None) for request in ("one", "two"))
    devices = tuple(GrantedDevice(result, {"cpuset": cpus}, {}, "") for result in results)
    return Granted("dra.cpu", claim, devices, None, False)


def test_the_generation_counts_one_claims_changes(metadata, tmp_path):
    path = tmp_path / "kubelet/plugins/dra.cpu/dra-device-metadata/default_a/one/metadata.json"
    generations = []
    for each in (granted(A), granted(A), granted(A, "2"), granted(ClaimRef("default", "a", "uid-next"), "2")):
        metadata.write(each)
        generations.append(json.loads(path.read_text().splitlines()[0])["metadata"]["generation"])
    assert generations == [1, 1, 2, 1]


@pytest.mark.parametrize(
    "remove",
    [
        lambda metadata: metadata.remove(A),
        lambda metadata: metadata.remove(ClaimRef("", "", A.uid)),
        lambda metadata: metadata.keep_only({AB.uid}),
    ],
    ids=["by name", "without a name", "as a stray"],
)
def test_only_that_claims_files_go(metadata, tmp_path, remove):
    (tmp_path / "cdi/dra.memory_metadata_uid-a_one.json").touch()
    metadata.write(granted(AB))
    before = sorted(tmp_path.rglob("*"))
    metadata.write(granted(A))
    assert len(list(tmp_path.rglob("*.json"))) == 9
    remove(metadata)
    assert sorted(tmp_path.rglob("*")) == before


def test_nothing_is_left_to_remove_once_the_directories_are_gone(metadata, tmp_path):
    (tmp_path / "cdi").rmdir()
    metadata.remove(A)
    metadata.keep_only(())
    assert not list(tmp_path.iterdir())
