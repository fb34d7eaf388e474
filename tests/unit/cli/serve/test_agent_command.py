"""From flags to the agent's configuration. A recorder stands in for the agent itself."""

import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import pytest

from pinfold.cli.main import run
from pinfold.config.programs import AgentConfig, CpuConfig, DeviceMode, GroupBy
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import InputError


def replace_agent(monkeypatch: pytest.MonkeyPatch, agent: Callable[[AgentConfig], None]) -> None:
    monkeypatch.setitem(sys.modules, "pinfold.agent.main", SimpleNamespace(run=agent))


@pytest.fixture(autouse=True)
def started(monkeypatch: pytest.MonkeyPatch) -> list[AgentConfig]:
    configs: list[AgentConfig] = []
    replace_agent(monkeypatch, configs.append)
    monkeypatch.setattr("socket.gethostname", lambda: "Worker-1.Example")
    monkeypatch.delenv("HOST_ROOT", raising=False)
    return configs


@pytest.mark.parametrize("flags", ["", "--hostname-override= --kubeconfig= --reserved-cpus= --host-root="])
def test_defaults(started: list[AgentConfig], flags: str) -> None:
    assert run(["agent", *flags.split()]) == 0
    assert started == [AgentConfig("worker-1.example")]


def test_every_flag(started: list[AgentConfig]) -> None:
    flags = (
        "--cpu-device-mode=individual --cpu-device-group-by socket --reserved-cpus 0-1 --shared-cpus=2 "
        "--hostname-override N1 --kubeconfig /k --bind-address [::1]:9 --kubelet-root-dir /kubelet "
        "--host-root /host --v=4"
    )
    assert run(["agent", *flags.split()]) == 0
    cpu = CpuConfig(DeviceMode.INDIVIDUAL, GroupBy.SOCKET, CpuSet.parse("0-1"), CpuSet.parse("2"))
    assert started == [AgentConfig("n1", cpu, Path("/host"), Path("/kubelet"), Path("/k"), "::1", 9, 4)]


def test_the_flag_beats_the_environment(started: list[AgentConfig], monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("HOST_ROOT", "/from env")
    assert (run(["agent"]), run(["agent", "--host-root", "/flag"])) == (0, 0)
    assert [config.host_root for config in started] == [Path("/from env"), Path("/flag")]


@pytest.mark.parametrize(
    "flag",
    [
        "--bind-address=8080",
        "--bind-address=::1:8080",
        "--bind-address=[nope]:80",
        "--bind-address=:65536",
        "--cpu-device-mode=shared",
        "--group-by=numa",
        "--hostname-override=a_b",
        "--kubelet-root-dir=kubelet",
        "--reserved-cpus=3-1",
        "--shared-cpus=all",
        "--unknown=1",
        "--v=-1",
        "--v=loud",
    ],
)
def test_a_bad_flag_is_named_and_nothing_starts(
    started: list[AgentConfig], capsys: pytest.CaptureFixture[str], flag: str
) -> None:
    assert run(["agent", flag]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert flag.partition("=")[0] in line
    assert not started


@pytest.mark.parametrize("error", [InputError("no\nNRI"), ExceptionGroup("tasks", [InputError("no NRI")])])
def test_the_agents_errors_are_one_line(
    monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str], error: Exception
) -> None:
    def fail(_: AgentConfig) -> None:
        raise error

    replace_agent(monkeypatch, fail)
    assert run(["agent"]) == 1
    assert capsys.readouterr().err == "pinfold: no NRI\n"


def as_a_program(agent: str, *flags: str) -> subprocess.CompletedProcess[str]:
    """`agent` is an expression of `config`, and stands in for the agent."""
    script = (
        "import sys, types\n"
        f"sys.modules['pinfold.agent.main'] = types.SimpleNamespace(run=lambda config: {agent})\n"
        "from pinfold.cli.main import main\n"
        "main()"
    )
    command = [sys.executable, "-c", script, "agent", "--hostname-override=n1", *flags]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_agent_carries_no_other_command_and_no_parser_of_its_settings(tmp_path: Path) -> None:
    (file := tmp_path / "config.yaml").write_text("apiVersion: v1alpha1\nreservedCPUs: 0-1\n")
    reserved, *loaded = as_a_program(
        "print(config.cpu.reserved, *sys.modules)", f"--config={file}"
    ).stdout.split()
    assert reserved == "0-1"
    assert "pinfold.cli.main" in loaded
    unwanted = {"rich", "cyclopts", "pinfold.cli.output", "pinfold.cli.local.source", "ruamel.yaml"}
    assert not unwanted.intersection(loaded)


def test_the_program_serves_with_the_same_settings_as_its_child_has_parsed(
    started: list[AgentConfig], tmp_path: Path
) -> None:
    (overlay := tmp_path / "overlay.yaml").write_text("/sys/devices/system/cpu/online: 0-3\n")
    flags = (
        f"--sysfs-overlay={overlay} --reserved-cpus=0 --quiet-cpus --hugepages-on-demand=hugepages-2Mi=4Gi "
        "--manage-rdt --cache-claim-ways=4 --cache-claim-groups=2 --shared-bandwidth=20G "
        "--rdt-group-namespaces=gold=db --health-policy=thermal=None --rollout-generation=3"
    ).split()
    assert run(["agent", "--hostname-override=n1", *flags]) == 0
    assert not started[0].refusal
    done = as_a_program("print(__import__('pickle').dumps(config).hex())", *flags)
    assert [pickle.loads(bytes.fromhex(done.stdout))] == started


@pytest.mark.parametrize(
    ("flag", "status", "said"),
    [("--help", 0, "Usage"), ("--unknown=1", 1, "--unknown"), ("--v=-1", 1, "pinfold: ")],
)
def test_the_program_ends_as_its_child_does_and_says_it_once(flag: str, status: int, said: str) -> None:
    done = as_a_program("sys.exit(7)", flag)
    assert (done.returncode, (done.stdout + done.stderr).count(said)) == (status, 1)


def test_the_agents_libraries_load_no_extras_and_leave_all_as_it_was() -> None:
    script = (
        "import gc, sys\n"
        "from pinfold.cli.serve.startup import fast_imports\n"
        "with fast_imports():\n"
        "    import pinfold.agent.main\n"
        "print(gc.isenabled(), 'rich' in sys.modules)\n"
        "import rich.console"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env={}, check=True)
    assert done.stdout.split() == ["True", "False"]


def test_the_agent_loads_no_yaml_parser_and_no_web_framework() -> None:
    script = "import sys, pinfold.cli.serve.agent, pinfold.agent.main; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not {"ruamel.yaml", "aiohttp"}.intersection(done.stdout.split())
