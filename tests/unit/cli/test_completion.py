import subprocess

import pytest

from pinfold.cli.completion import complete


@pytest.fixture(autouse=True)
def no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))


def test_completion_knows_commands_and_flags(pinfold):
    script = pinfold("completion bash")
    assert "doctor" in script
    assert "--cache-ways" in script
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0


@pytest.mark.parametrize(
    ("line", "answer"),
    [
        ("to", "top topology :4"),
        ("--context lab ma", "map :4"),
        ("--context ", ":4"),
        ("top --wa", "--watch :4"),
        ("top --watch ", ":4"),
        ("-n team map node -o s", "svg :4"),
        ("top --output=j", "json :4"),
        ("completion ", "bash zsh fish :4"),
        ("slices --e", "--expose-pcie-roots :4"),
        ("check ", ":0"),
        ("--kubeconfig ", ":0"),
        ("whoami --root ", ":0"),
        ("setup-runtime --containerd-config ", ":0"),
        ("place --host-root ", ":0"),
        ("unknown ", ":4"),
    ],
)
def test_kubectl_is_told_the_candidates_and_whether_files_will_do(line, answer):
    assert [one.partition("\t")[0] for one in complete(line.split(" "))] == answer.split()
