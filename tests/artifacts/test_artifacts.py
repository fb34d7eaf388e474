"""What `make release` builds and refuses, and the workflow that would publish it."""

import json
import os
import shutil
import subprocess
import tarfile
import tomllib
import zipfile

import pytest

from lab.artifacts.__main__ import build
from lab.artifacts.bill import check_bill
from lab.artifacts.identity import Identity, identify, require_commit
from lab.artifacts.image import LAB, Builder
from lab.artifacts.packages import write_chart, write_checksums, write_wheel
from lab.errors import LabError
from lab.helm import CHART_FOLDER, MANIFESTS, helm
from lab.isolation.workspace import CHECKOUT, is_privileged
from lab.programs import packaging
from lab.programs.catalog import architecture

REPOSITORY = "registry.example.com:5000/team/pinfold"
# As it is written: the installed package spells a candidate otherwise.
VERSION = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["version"]
OURS = Identity(VERSION, REPOSITORY)


def tree(folder, python="1.2.3", chart="1.2.3", app="1.2.3", heading="1.2.3"):
    (folder / CHART_FOLDER).mkdir(parents=True)
    (folder / "pyproject.toml").write_text(f'[project]\nversion = "{python}"\n')
    (folder / CHART_FOLDER / "Chart.yaml").write_text(f'version: {chart}\nappVersion: "{app}"\n')
    (folder / "CHANGELOG.md").write_text(f"# Changelog\n\n## {heading}\n")
    return folder


def checked(folder):
    argv = ["sha256sum", "--check", "--strict", "SHA256SUMS"]
    return subprocess.run(argv, cwd=folder, capture_output=True, text=True, env={"LC_ALL": "C"}).stdout


def test_the_checkout_has_one_version():
    assert identify(CHECKOUT, REPOSITORY) == identify(CHECKOUT, OURS.image) == OURS


@pytest.mark.parametrize("host", ["localhost", "localhost:5000", "registry:5000", "192.0.2.1", "a-b.example"])
def test_a_registry_is_what_a_runtime_takes_for_one(host):
    assert identify(CHECKOUT, f"{host}/pinfold").repository == f"{host}/pinfold"


def test_only_a_clean_commit_is_built_and_under_no_other_commits_tag(tmp_path):
    def git(*words):
        settings = {
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_SYSTEM": os.devnull,
            "PATH": os.environ["PATH"],
        }
        author = "-c", "user.name=test", "-c", "user.email=test@example.com"
        subprocess.run(["git", *author, *words], cwd=tmp_path, env=settings, check=True, capture_output=True)

    git("init")
    for tag in ("v1.0.0", "v1.1.0"):
        git("commit", "--allow-empty", f"--message={tag}")
        git("tag", "--annotate", f"--message={tag}", tag)
    for tag in ("", "v1.1.0", "v1.2.0"):
        require_commit(tmp_path, tag)
    with pytest.raises(LabError, match="is on another commit"):
        require_commit(tmp_path, "v1.0.0")
    (tmp_path / "stray").touch()
    with pytest.raises(LabError, match=r"(?s)Commit or stash.*stray"):
        require_commit(tmp_path)


def test_a_tag_may_name_a_candidate(tmp_path):
    source = tree(tmp_path, *["1.2.3-rc.1"] * 4)
    assert identify(source, REPOSITORY, "v1.2.3-rc.1").image == f"{REPOSITORY}:1.2.3-rc.1"


@pytest.mark.parametrize(
    ("files", "image", "tag", "complaint"),
    [
        ({"python": "1.2.3+local"}, REPOSITORY, "", "Write it as 1.2.3"),
        ({"chart": "1.2.2"}, REPOSITORY, "", "the version 1.2.2"),
        ({"app": "1.2.2"}, REPOSITORY, "", "the appVersion 1.2.2"),
        ({}, REPOSITORY, "v1.2.4", "Name it v1.2.3"),
        ({"heading": "Unreleased"}, REPOSITORY, "v1.2.3", "no heading `## 1.2.3`"),
        ({}, f"{REPOSITORY}:latest", "", "Leave the tag out"),
        *(
            ({}, image, "", "Write HOST/PATH")
            for image in ("", "pinfold", "team/pinfold", "a.b/Team", "a.b/c\nd: e", "a.b/c@sha256:0")
        ),
    ],
)
def test_what_does_not_name_one_version_is_refused(tmp_path, files, image, tag, complaint):
    with pytest.raises(LabError, match=complaint):
        identify(tree(tmp_path, **files), image, tag)


@pytest.mark.parametrize(
    ("builder", "platforms"),
    [(Builder("docker"), "arm64"), (Builder(LAB), "linux/amd64,linux/arm64"), (Builder(LAB, ["--pull"]), "")],
)
def test_what_a_builder_cannot_do_is_refused(builder, platforms):
    with pytest.raises(LabError, match="PLATFORM"):
        builder.architectures(platforms)


def test_the_packages_hold_the_checkout_and_name_the_image(tmp_path):
    write_wheel(CHECKOUT, tmp_path)
    write_chart(CHECKOUT, OURS, tmp_path)
    write_checksums(tmp_path)
    [wheel] = tmp_path.glob("*.whl")
    assert checked(tmp_path) == f"{wheel.name}: OK\n{OURS.stem}.tgz: OK\n{OURS.stem}.yaml: OK\n"
    sources = {str(path.relative_to(CHECKOUT / "src")) for path in CHECKOUT.glob("src/**/*.py")}
    with zipfile.ZipFile(wheel) as content:
        assert {name for name in content.namelist() if name.endswith(".py")} == sources
    expected = MANIFESTS.read_text().replace("localhost/pinfold:", f"{REPOSITORY}:")
    assert (tmp_path / f"{OURS.stem}.yaml").read_text() == expected
    with tarfile.open(tmp_path / f"{OURS.stem}.tgz") as package:
        assert {"pinfold/LICENSE", "pinfold/dashboards/pinfold.json"} <= set(package.getnames())
    with_hooks = helm("template", "pinfold", tmp_path / f"{OURS.stem}.tgz", "--kube-version=1.36.0")
    assert "pinfold-retire" in with_hooks
    assert "localhost/pinfold" not in with_hooks


def test_a_failed_build_leaves_the_last_one_as_it_was(tmp_path):
    (kept := tmp_path / OURS.stem / "SHA256SUMS").parent.mkdir()
    kept.touch()
    with pytest.raises(LabError, match=r"(?s)Cannot run .*absent.*DOCKER names the builder"):
        build(CHECKOUT, tmp_path, Builder(str(tmp_path / "absent")), REPOSITORY)
    assert set(tmp_path.rglob("*")) == {kept.parent, kept}


def test_a_bill_must_list_what_is_locked(tmp_path):
    (tmp_path / "requirements").mkdir()
    pins = (
        "ruamel-yaml==0.19.1 \\\n    --hash=sha256:0\nold==1 ; python_version < '3' \\\n    --hash=sha256:0\n"
    )
    (tmp_path / "requirements/runtime.txt").write_text(pins)

    def check(**listed):
        found = [{"name": name, "version": at, "purl": f"pkg:pypi/{name}"} for name, at in listed.items()]
        check_bill(tmp_path, Identity("1.2.3-rc.1", REPOSITORY), found)

    check(pinfold="1.2.3rc1", ruamel_yaml="0.19.1")
    with pytest.raises(LabError, match=r"lacks pinfold 1\.2\.3rc1, ruamel-yaml 0\.19\.1\."):
        check(ruamel_yaml="0.18.0")


@pytest.mark.lengthy
@pytest.mark.skipif(not is_privileged(), reason="Building the image needs root")
def test_a_whole_release(tmp_path):
    folder = build(CHECKOUT, tmp_path, Builder(LAB), REPOSITORY)
    assert checked(folder).count(": OK\n") == len(list(folder.iterdir())) - 1 == 5
    image = f"{OURS.stem}-image-{architecture()}"
    with tarfile.open(folder / f"{image}.tar") as archive:
        assert json.load(archive.extractfile("manifest.json"))[0]["RepoTags"] == [OURS.image]
    text = (folder / f"{image}.cdx.json").read_text()
    bill = json.loads(text)
    assert (bill["bomFormat"], bill["metadata"]["component"]["name"]) == ("CycloneDX", REPOSITORY)
    assert {"pinfold", "aiohttp", "python"} <= {one["name"] for one in bill["components"]}
    assert str(tmp_path) not in text


@pytest.mark.lengthy
def test_the_workflow_passes_actionlint_and_shellcheck(tmp_path):
    def lint(file):
        argv = [packaging.actionlint(), f"-shellcheck={packaging.shellcheck()}", "-pyflakes=", file]
        done = subprocess.run(argv, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    workflow = shutil.copy(CHECKOUT / ".github/workflows/release.yaml", tmp_path / "release.yaml")
    assert lint(workflow) == (0, "")
    workflow.write_text(workflow.read_text().replace('"$archive"', "$archive"))
    assert "SC2086" in lint(workflow)[1]
