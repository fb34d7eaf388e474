"""`pinfold setup-runtime` on a node that is a tree of files."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import pytest

from pinfold.cli.main import run
from pinfold.runtime_setup.journal import ATTEMPT, BACKUPS
from pinfold.runtime_setup.rules.settings import CRI, NRI
from testing.runtime_host import CONFIG, RuntimeHost, real_containerd

OFF = f'# ours\nversion = 2\n[plugins."{CRI}"]\nenable_cdi = false\n[plugins."{NRI}"]\ndisable = true\n'
ON = OFF.replace("cdi = false", "cdi = true").replace("disable = true", "disable = false")
Capture = pytest.CaptureFixture[str]


@pytest.fixture
def host(tmp_path: Path) -> RuntimeHost:
    return RuntimeHost(tmp_path, real_containerd(1), OFF)


def refusal(host: RuntimeHost, capsys: Capture, *flags: str, restart: bool = True) -> str:
    before = host.snapshot()
    assert run(host.arguments(*flags, restart=restart)) == 1
    assert host.snapshot() == before
    return capsys.readouterr().err


def forked(host: RuntimeHost, prepare: Callable[[], None] = lambda: None) -> int:
    """A run that may be killed, without the cost of a new interpreter."""
    if not (pid := os.fork()):
        try:
            prepare()
            os._exit(run(host.arguments()))
        finally:
            os._exit(70)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def test_edits_through_a_link_backs_up_and_restarts_once(host: RuntimeHost) -> None:
    real = host.write("/opt/real.toml", OFF)
    real.chmod(0o640)
    owner = (12, 34) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(real, *owner)
    host.config.unlink()
    host.config.symlink_to("/opt/real.toml")
    assert run(host.arguments()) == 0
    assert (real.read_text(), host.restarts, host.config.is_symlink()) == (ON, 1, True)
    assert (real.stat().st_mode & 0o777, real.stat().st_uid, real.stat().st_gid) == (0o640, *owner)
    assert [path.read_text() for path in (host.root / BACKUPS[1:]).iterdir()] == [OFF]


def test_a_good_node_costs_no_write_no_program_and_no_editor(tmp_path: Path) -> None:
    host = RuntimeHost(tmp_path, Path("/bin/false"), ON, serving=True)
    (host.root / "usr/bin/containerd").unlink()
    before = host.snapshot()
    code = "import sys; from pinfold.cli.main import run; print(run(sys.argv[1:]), 'tomlkit' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, *host.arguments()], text=True)
    assert output.endswith("Nothing to do.\n0 False\n")
    assert host.snapshot() == before


def test_dry_run_prints_a_diff(host: RuntimeHost, capsys: Capture) -> None:
    before = host.snapshot()
    assert run(host.arguments("--dry-run")) == 0
    assert "-disable = true\n+disable = false\n" in capsys.readouterr().out
    assert host.snapshot() == before


def test_absolute_imports_are_read_under_the_host_root(host: RuntimeHost) -> None:
    main = 'version = 2\nimports = ["/etc/containerd/conf.d/*.toml"]\n'
    host.write(CONFIG, main)
    drop_in = host.write("/etc/containerd/conf.d/a.toml", OFF)
    assert run(host.arguments()) == 0
    assert (host.config.read_text(), drop_in.read_text()) == (main, ON)


@pytest.mark.parametrize(
    ("steps", "restarts"), [("deaf deaf", 2), ("crash deaf", 2), ("fail", 1), ("overwrite", 1)]
)
def test_rolls_back_and_does_not_try_again(
    host: RuntimeHost, capsys: Capture, steps: str, restarts: int
) -> None:
    host.script(*steps.split())
    assert run(host.arguments()) == 1
    assert (host.config.read_text(), host.restarts) == (OFF, restarts)
    assert f"delete {ATTEMPT}" in refusal(host, capsys)
    (host.root / ATTEMPT[1:]).unlink()
    assert (run(host.arguments()), host.config.read_text()) == (0, ON)


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, None), (OFF.replace("enable_cdi", "enable_cdi = true\nenable_cdi"), OFF)],
    ids=["missing", "doubled key"],
)
def test_a_rollback_leaves_what_containerd_can_load(
    tmp_path: Path, before: str | None, after: str | None
) -> None:
    host = RuntimeHost(tmp_path, real_containerd(1), before)
    host.script("deaf", "deaf")
    assert run(host.arguments()) == 1
    assert (host.config.read_text() if host.config.exists() else None, host.restarts) == (after, 2)


@pytest.mark.parametrize(
    ("steps", "status", "config", "restarts"),
    [
        ("die-before", 0, ON, 2),
        ("serve-die", 0, ON, 1),
        ("deaf-die deaf-die", 1, OFF, 2),
        ("overwrite-die", 1, OFF, 1),
    ],
    ids=["before", "after", "after each of two", "file regenerated"],
)
def test_a_run_killed_at_the_restart_is_finished(
    host: RuntimeHost, steps: str, status: int, config: str, restarts: int
) -> None:
    host.script(*steps.split())
    assert [forked(host) for _ in steps.split()] == [-9] * len(steps.split())
    assert [run(host.arguments()) for _ in range(2)] == [status, status]
    assert (host.config.read_text(), host.restarts) == (config, restarts)


@pytest.mark.parametrize("writes", range(1, 8))
def test_a_run_killed_after_any_write_ends_the_same(host: RuntimeHost, writes: int) -> None:
    def die_after_writes() -> None:
        syncs = iter(range(2 * writes - 1))  # One for the file, one for its folder.
        os.fsync = lambda _: next(syncs, None) is None and os._exit(9)

    host.script("deaf", "deaf")
    assert forked(host, die_after_writes) == 9
    assert [run(host.arguments()) for _ in range(2)] == [1, 1]
    assert (host.config.read_text(), host.restarts) == (OFF, 2)


def test_a_good_file_that_is_not_in_force_gets_one_restart(host: RuntimeHost) -> None:
    host.write(CONFIG, ON)
    host.script("deaf")
    assert [run(host.arguments()) for _ in range(2)] == [1, 1]
    assert host.restarts == 1


def test_a_containerd_that_is_still_starting_is_not_restarted(host: RuntimeHost) -> None:
    host.write(CONFIG, ON)
    opening = threading.Timer(1, (host.root / "listening").replace, [host.root / "proc/100/net/unix"])
    opening.start()
    status = run(["setup-runtime", f"--host-root={host.root}", f"--restart-command={host.restart_command}"])
    opening.join()
    assert (status, host.restarts) == (0, 0)


def test_what_containerd_rejects_is_never_put_in_place(host: RuntimeHost, capsys: Capture) -> None:
    host.write(CONFIG, OFF + "plugin_request_timeout = [1]\n")
    assert run(host.arguments()) == 1
    assert "config dump` rejects" in capsys.readouterr().err
    assert (host.config.read_text().startswith(OFF), host.restarts) == (True, 0)


def test_the_requirement_comes_and_goes_with_the_flag(tmp_path: Path) -> None:
    host = RuntimeHost(tmp_path, real_containerd(2), "version = 3\n", serving=True)
    assert [run(host.arguments("--require-plugin")) for _ in range(2)] == [0, 0]
    assert ('required_plugins = ["dra.cpu"]' in host.config.read_text(), host.restarts) == (True, 1)
    assert [run(host.arguments()) for _ in range(2)] == [0, 0]
    assert (host.config.read_text().strip(), host.restarts) == ("version = 3", 2)


def test_the_requirement_goes_when_the_agent_retires(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    host = RuntimeHost(tmp_path, real_containerd(2), "version = 3\n", serving=True)
    for retire in ("false", "true"):
        monkeypatch.setenv("PINFOLD_RETIRE", retire)
        assert run(host.arguments("--require-plugin")) == 0
    assert (host.config.read_text().strip(), host.restarts) == ("version = 3", 2)


def test_the_requirement_stays_ours_if_another_tool_edits_the_file_too(tmp_path: Path) -> None:
    host = RuntimeHost(tmp_path, real_containerd(2), "version = 3\n", serving=True)
    meddling = f"--restart-command=echo '# theirs' >> {host.config}; {host.restart_command}"
    assert [run(host.arguments("--require-plugin", meddling, restart=False)) for _ in range(2)] == [1, 0]
    assert run(host.arguments()) == 0
    assert "dra.cpu" not in host.config.read_text()


def systemd(host: RuntimeHost, kill_mode: str) -> None:
    cases = f'show*) echo KillMode={kill_mode};; "restart containerd.service") {host.restart_command};;'
    host.program("/usr/bin/systemctl", f'#!/bin/sh\ncase "$*" in {cases} esac\n')


def test_restarts_the_unit_that_owns_containerd(host: RuntimeHost) -> None:
    systemd(host, "process")
    assert (run(host.arguments(restart=False)), host.restarts) == (0, 1)


def test_restarts_through_openrc(host: RuntimeHost) -> None:
    host.program("/sbin/rc-service", f"#!/bin/sh\n{host.restart_command}\n")
    (host.root / "run/openrc/started").mkdir(parents=True)
    (host.root / "run/openrc/started/containerd").symlink_to("/etc/init.d/containerd")
    assert (run(host.arguments(restart=False)), host.restarts) == (0, 1)


def test_changes_nothing_without_a_safe_restart(host: RuntimeHost, capsys: Capture) -> None:
    assert "give --restart-command or, by hand, set disable = false" in refusal(host, capsys, restart=False)
    systemd(host, "mixed")
    assert "KillMode=mixed" in refusal(host, capsys, restart=False)


def test_a_read_only_etc(host: RuntimeHost, capsys: Capture, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((0,) * 8 + (os.ST_RDONLY, 0)))
    assert f"{CONFIG} is read-only" in refusal(host, capsys)


@pytest.mark.parametrize("name", ["k3s", "rke2"])
def test_a_generated_file_points_at_its_template(host: RuntimeHost, capsys: Capture, name: str) -> None:
    home = f"/var/lib/rancher/{name}"
    host.program(f"{home}/data/bin/containerd", (host.root / "usr/bin/containerd").read_text())
    host.add_process(200, "containerd", binary=f"{home}/data/bin/containerd")
    assert f"{home}/agent/etc/containerd/config.toml.tmpl" in refusal(host, capsys)


def test_cri_o_is_left_alone(host: RuntimeHost, capsys: Capture) -> None:
    host.add_process(200, "crio")
    before = host.snapshot()
    assert run(host.arguments()) == 0
    assert "enable_nri = true" in capsys.readouterr().out
    assert host.snapshot() == before


def test_finds_the_kubelets_containerd_among_others(host: RuntimeHost, capsys: Capture) -> None:
    host.add_process(100, "containerd", "-config=/opt/kube.toml")
    host.add_process(200, "containerd", "--config", "/var/run/docker/containerd/containerd.toml")
    host.add_process(300, "containerd", nested=True)
    host.add_process(400, "crio")
    host.add_process(500, "kubelet", "--container-runtime-endpoint=unix:///run/containerd/containerd.sock")
    assert run(host.arguments("--dry-run")) == 0
    assert "+++ /opt/kube.toml" in capsys.readouterr().out
    host.add_process(600, "containerd")
    assert "several containerds" in refusal(host, capsys)


def test_a_broken_file_does_not_hold_up_a_serving_node(tmp_path: Path, capsys: Capture) -> None:
    host = RuntimeHost(tmp_path, Path("/bin/false"), "[plugins", serving=True)
    assert run(host.arguments()) == 0
    assert "not valid TOML" in capsys.readouterr().out


def test_a_custom_socket_is_kept_and_named(host: RuntimeHost, capsys: Capture) -> None:
    host.write(CONFIG, OFF + 'socket_path = "/run/other.sock"\n')
    (host.root / "run/nri/nri.sock").rename(host.root / "run/other.sock")
    host.write("/listening", (host.root / "listening").read_text().replace("nri/nri", "other"))
    assert run(host.arguments()) == 0
    assert "socket_path is /run/other.sock" in capsys.readouterr().out
