"""Choosing releases, building them and judging a row, all without a cluster."""

import os
import shutil
from types import SimpleNamespace

import pytest

from lab import matrix, versions
from lab.errors import LabError
from lab.programs import catalog, go
from lab.versions import Versions, options_from_environment
from tests.e2e.needs import unmet

KUBERNETES = ("kubelet", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
CONTAINERD = ("containerd", "containerd-shim-runc-v2", "ctr")


def scripts(folder, names, body):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def packaged(tmp_path, monkeypatch):
    """An empty cache, no Go, and packages that need no download."""
    for name in [name for name in os.environ if name.startswith("PINFOLD_LAB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PINFOLD_LAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    folder = scripts(tmp_path / "packaged", (*KUBERNETES, *CONTAINERD, "etcd"), "")
    monkeypatch.setattr(versions, "packaged_programs", lambda: catalog.Programs((folder,)))
    return folder


@pytest.fixture
def go_calls(tmp_path):
    """A `go` that notes its arguments and leaves an empty kubelet."""
    calls = tmp_path / "calls"
    body = f'echo "$CGO_ENABLED $*" >> {calls}; while [ "$1" != -o ]; do shift; done; : > "$2/kubelet"'
    scripts(tmp_path / "bin", ["go"], body)
    return lambda: calls.read_text().splitlines()


def choose(monkeypatch, **choices):
    for name, value in choices.items():
        monkeypatch.setenv(f"PINFOLD_LAB_{name.upper()}", str(value))
    return options_from_environment()


def test_the_default_is_packaged_with_the_dra_gates(packaged):
    options = options_from_environment()
    assert options.programs.folders == (packaged,)
    assert options.feature_gates["DRAConsumableCapacity"]


def test_a_row_hands_its_oci_runtime_to_the_lab(monkeypatch):
    assert options_from_environment().oci_runtime == "runc"
    for name, value in Versions(oci_runtime="crun").environment().items():
        monkeypatch.setenv(name, value)
    assert options_from_environment().oci_runtime == "crun"


def test_default_gates_set_nothing(monkeypatch, tmp_path):
    options = choose(monkeypatch, gates="default", logs=tmp_path)
    assert (options.feature_gates, options.runtime_config, options.logs) == ({}, (), tmp_path)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"kubernetes": "1.35"}, "PINFOLD_LAB_KUBERNETES is '1.35'. Choose one of 1.34, 1.36, 1.37"),
        ({"containerd": "2.4"}, "PINFOLD_LAB_CONTAINERD is '2.4'. Choose one of 1.7, 2"),
        ({"gates": "all"}, "PINFOLD_LAB_GATES is 'all'. Choose one of dra, default"),
        ({"oci_runtime": "runsc"}, "PINFOLD_LAB_OCI_RUNTIME is 'runsc'. Choose one of runc, crun"),
        ({"programs": "no-such-folder"}, "PINFOLD_LAB_PROGRAMS names no-such-folder, which is not a folder"),
        ({"kubernetes": "1.36"}, r"kubernetes-1.36 needs Go 1\.\d+.*PINFOLD_LAB_PROGRAMS"),
    ],
)
def test_what_cannot_be_had_is_explained(monkeypatch, choice, message):
    with pytest.raises(LabError, match=message):
        choose(monkeypatch, **choice)


def test_a_release_is_built_once_and_stamped(monkeypatch, tmp_path, packaged, go_calls):
    for _ in range(2):
        programs = choose(monkeypatch, kubernetes="1.36").programs
    assert programs["kubelet"].is_relative_to(tmp_path / "cache")
    assert programs["etcd"].parent == packaged
    [call] = go_calls()
    assert call.startswith("0 build -mod=readonly ")
    assert ".gitVersion=v1.36." in call
    assert ".gitMinor=36 " in call


def test_a_row_can_be_built_ahead_of_its_tests(go_calls):
    assert matrix.main(["--row=1.36-default", "--build"]) == 0
    assert catalog.is_built("kubernetes-1.36")
    assert catalog.is_built("containerd-2")
    assert len(go_calls()) == 2


def test_a_changed_pin_needs_a_new_build(monkeypatch, tmp_path, go_calls):
    monkeypatch.setattr(go, "TOOLS", shutil.copytree(go.TOOLS, tmp_path / "tools"))
    catalog.built_programs("containerd-2")
    assert catalog.is_built("containerd-2")
    (go.TOOLS / "containerd-2/go.sum").write_text("")
    assert not catalog.is_built("containerd-2")


def test_a_failed_build_is_quoted_and_not_kept(monkeypatch, tmp_path):
    scripts(tmp_path / "bin", ["go"], "echo 'go: downloading a' >&2; echo 'a: refused' >&2; exit 1")
    with pytest.raises(LabError, match=r"Go cannot build containerd-2:\na: refused$"):
        choose(monkeypatch, containerd="2")
    assert not catalog.is_built("containerd-2")


def test_a_ready_folder_replaces_the_build(monkeypatch, tmp_path, packaged):
    ready = scripts(tmp_path / "ready", KUBERNETES, "echo Kubernetes v1.36.1")
    programs = choose(monkeypatch, kubernetes="1.36", programs=ready).programs
    assert (programs["kube-scheduler"].parent, programs["containerd"].parent) == (ready, packaged)


def test_a_ready_folder_may_hold_a_folder_for_each_release(tmp_path, packaged):
    ready = tmp_path / "ready"
    kubernetes = scripts(ready / "kubernetes-1.37", KUBERNETES, "echo Kubernetes v1.37.0-rc.1")
    containerd = scripts(ready / "containerd-2", CONTAINERD, "echo containerd example/v2 v2.1.4 abc")
    programs = Versions("1.37", "2", ready=ready).programs()
    assert (programs["kubelet"].parent, programs["ctr"].parent) == (kubernetes, containerd)
    assert Versions(ready=ready).programs()["kubelet"].parent == packaged


@pytest.mark.parametrize(
    ("names", "release", "message"),
    [
        (KUBERNETES[:3], "1.36", "lacks kube-controller-manager for kubernetes 1.36"),
        ((), "1.36", "lacks kubelet, "),
        (KUBERNETES, "1.37", "has version 1.36.1, but PINFOLD_LAB_KUBERNETES chooses 1.37"),
        (KUBERNETES, "1.34", "has version 1.36.1, but PINFOLD_LAB_KUBERNETES chooses 1.34"),
    ],
)
def test_a_ready_folder_never_runs_another_release(monkeypatch, tmp_path, names, release, message):
    ready = scripts(tmp_path / "ready", names, "echo Kubernetes v1.36.1")
    with pytest.raises(LabError, match=message):
        choose(monkeypatch, kubernetes=release, programs=ready)


@pytest.mark.parametrize(
    ("status", "cases", "line"),
    [
        (0, ["", "<skipped/>"], "1 0 1 5 ok"),
        (1, ["", "<failure/>", "<error/>"], "1 2 0 5 FAILED: pytest ended with status 1"),
        (0, ["<skipped/>"], "0 0 1 5 FAILED: no test ran"),
        (4, None, "0 0 0 5 FAILED: pytest ended with status 4"),
    ],
)
def test_a_row_is_good_only_if_tests_ran_and_none_failed(tmp_path, status, cases, line):
    report = tmp_path / "report.xml"
    if cases:
        report.write_text(f"<testsuite>{''.join(f'<testcase>{c}</testcase>' for c in cases)}</testsuite>")
    table = matrix.summary({"1.36": matrix.judge(status, report, 5)})
    assert " ".join(table.splitlines()[1].split()) == f"1.36 1.36 2 dra {line}"


def test_an_unbuilt_row_fails_without_go(capsys, monkeypatch):
    monkeypatch.setattr(matrix, "check_host", lambda: None)
    assert matrix.main(["--row=1.36", "--build"]) == 1
    assert "Building kubernetes-1.36 needs Go" in capsys.readouterr().err
    assert matrix.main(["--row=1.36"]) == 1
    assert "FAILED: Building kubernetes-1.36 needs Go" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("needs", "lack"),
    [
        ({"cpus": 2, "node": "native", "kubernetes": (1, 36), "containerd": (1, 7), "gate": "Stable"}, None),
        ({"without_gate": "Off"}, None),
        ({"cpus": 8}, "8 CPUs; the node has 2"),
        ({"node": "vm"}, "a vm node; this one is native"),
        ({"kubernetes": (1, 37)}, "Kubernetes 1.37; this is 1.36.8"),
        ({"containerd": (2, 0)}, "containerd 2.0; this is 1.7.24"),
        ({"gate": "Off"}, "the feature gate Off"),
        ({"gate": "Stab"}, "the feature gate Stab"),
        ({"without_gate": "Stable"}, "the feature gate Stable off"),
    ],
)
def test_needs_name_what_is_lacking(needs, lack):
    metrics = (
        'kubernetes_feature_enabled{name="Off",stage="ALPHA"} 0\n'
        'kubernetes_feature_enabled{name="Stable",stage=""} 1\n'
    )
    node = SimpleNamespace(
        kind="native",
        read=lambda path: "0-1\n",
        run=lambda argv: "containerd example 1.7.24~ds1 1.7.24~ds1-6",
    )
    cluster = SimpleNamespace(version=(1, 36, 8), node=node, api=SimpleNamespace(text=lambda path: metrics))
    assert unmet(cluster, **needs) == lack
