"""The names of nodes and pods: as kubectl is told them, and as a Tab puts them on the line in real shells."""

import asyncio
import fcntl
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import termios
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from lab.programs import packaging
from lab.programs.catalog import packaged_programs
from testing.stub_api import StubApi

BIN = Path(sys.executable).parent
NODES = "/api/v1/nodes"
ODD = "arn:eks:admin@far"
HOSTILE = ["x$(touch ran)", "x`touch ran`", "x;touch ran", "x y", "x\n:0", "x\thelp", "x\x1b[2J", "x*", "-x"]
# One process answers many lines, since starting it costs more than all else.
ASK = """
import json, sys
from pinfold.cli import completion, lookup
lookup.PATIENCE = float(sys.argv[1])
print(json.dumps([" ".join(completion.complete(line.split(" "))) for line in sys.argv[2:]]))
"""


def write_config(path, current, near, far, user=None):
    contexts = {
        "near": {"cluster": "near", "namespace": "shop", "user": "u"},
        ODD: {"cluster": "far", "user": "u"},
    }
    config = {
        "current-context": current,
        "contexts": [{"name": name, "context": context} for name, context in contexts.items()],
        "clusters": [
            {"name": n, "cluster": {"server": api.url}} for n, api in (("near", near), ("far", far))
        ],
        "users": [{"name": "u", "user": user or {}}],
    }
    path.write_text(json.dumps(config))


@pytest.fixture
async def near(tmp_path):
    """The current cluster. The context ODD, and the file `far config`, lead to another."""
    async with StubApi("worker-1") as near, StubApi("far-1") as far:
        for path in ("shop/pods/db-0", "team/pods/web-0"):
            near.put(f"/api/v1/namespaces/{path}", {})
        near.put("/api/v1/pods/anywhere-0", {})
        near.put("/apis/resource.k8s.io/v1/namespaces/shop/resourceclaims/db-0-cpus", {})
        far.put("/api/v1/namespaces/default/pods/far-pod", {})
        for name in HOSTILE:
            near.put(f"{NODES}/{name}", {})
        write_config(tmp_path / "config", "near", near, far)
        write_config(tmp_path / "far config", ODD, near, far)
        shutil.copy(tmp_path / "far config", tmp_path / "far")
        yield near


def environment(home):
    path = os.pathsep.join([str(BIN), os.defpath])
    return {"HOME": str(home), "KUBECONFIG": str(home / "config"), "PATH": path, "LANG": "C.UTF-8"}


async def output_of(home, *argv):
    """It must succeed, and say nothing on stderr."""
    done = await asyncio.to_thread(
        subprocess.run, argv, env=environment(home), cwd=home, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


async def answers(home, lines, patience=60):
    found = json.loads(await output_of(home, sys.executable, "-c", ASK, str(patience), *lines))
    return dict(zip(lines, found, strict=True))


async def test_kubectl_is_told_the_names_that_the_line_asks_for(near, tmp_path):
    commands = ("top", "map", "doctor", "selftest", "cordon", "drain", "uncordon")
    expected = {f"{command} ": "worker-1 :4" for command in commands} | {
        "top --watch w": "worker-1 :4",
        "top z": ":4",
        "top node ": "worker-1 :4",
        "map no/w": "no/worker-1 :4",
        "map pod/": ":4",
        "drain node/": ":4",
        "map worker-1 ": ":4",
        "top worker-1 ": ":4",
        "drain --reason ": ":4",
        "explain ": "db-0 :4",
        "explain pod/": "pod/db-0 :4",
        "explain claim/": "claim/db-0-cpus :4",
        "explain resourceclaim ": "db-0-cpus :4",
        "explain -n team ": "web-0 :4",
        "explain -nteam ": "web-0 :4",
        "explain --namespace=team ": "web-0 :4",
        "-n team explain ": "web-0 :4",
        "explain -A ": "anywhere-0 :4",
        f"--context {ODD} map ": "far-1 :4",
        f"explain --context={ODD} ": "far-pod :4",
        "map --kubeconfig far ": "far-1 :4",
        "map --kubeconfig far --context near ": "worker-1 :4",
    }
    assert await answers(tmp_path, list(expected)) == expected
    assert {method for method, _ in near.requests} == {"GET"}


async def test_whatever_fails_there_are_no_names_and_no_words(near, tmp_path):
    near.refused["/api/v1/namespaces/secret/pods"] = 403
    async with StubApi() as gone:
        write_config(tmp_path / "gone", "near", gone, gone)
    (tmp_path / "broken").write_text("{")
    login = {"command": "sh", "args": ["-c", "echo Log in >&2; exit 1"], "apiVersion": "v1"}
    write_config(tmp_path / "login", "near", near, near, {"exec": login})
    lines = [
        *(f"map --kubeconfig {name} " for name in ("missing", "broken", "gone", "login", "$(>ran)")),
        *("map --context unknown ", "explain -n secret ", "explain -n ../.. "),
    ]
    assert await answers(tmp_path, lines) == dict.fromkeys(lines, ":4")
    assert near.requests == [("GET", "/api/v1/namespaces/secret/pods")]
    assert not (tmp_path / "ran").exists()


async def test_a_stalled_server_or_plugin_is_given_up_and_nothing_stays(near, tmp_path):
    near.stalled[NODES] = asyncio.Event()
    # The plugin's own child holds the lock for as long as it lives.
    plugin = {"command": "sh", "args": ["-c", "flock held sleep 100; true"], "apiVersion": "v1"}
    write_config(tmp_path / "slow", "near", near, near, {"exec": plugin})
    lines = ["map ", "map --kubeconfig slow "]
    async with asyncio.timeout(55):  # The client alone would give the plugin 60 s.
        assert await answers(tmp_path, lines, patience=0.5) == dict.fromkeys(lines, ":4")
    await output_of(tmp_path, "flock", "--timeout=30", "held", "true")


SHELLS = {
    "bash": (["--norc", "--noprofile"], "source <(pinfold completion bash)"),
    "zsh": (["-f"], "autoload compinit; compinit -u -D; source <(pinfold completion zsh)"),
    "fish": (["--no-config"], "set fish_autosuggestion_enabled 0; pinfold completion fish | source"),
}
# Each shell's way to print the line between marks, and clear it, at Ctrl-T.
SHOW = {
    "bash": r"""bind -x '"\C-t": printf "<%s>%s</%s>" line "$READLINE_LINE" line; READLINE_LINE='""",
    "zsh": r"""show() { printf "<%s>%s</%s>" line "$BUFFER" line; BUFFER=; }; zle -N show; bindkey ^T show""",
    "fish": r"""bind ctrl-t 'printf "<%s>%s</%s>" line (commandline) line; commandline ""'""",
}


@asynccontextmanager
async def terminal(name, home):
    """Gives a function that types a line and a Tab into that shell, and returns what the line has become."""
    program = shutil.which(name) if name == "bash" else await asyncio.to_thread(packaging.shell, name)
    flags, setup = SHELLS[name]
    keyboard, device = pty.openpty()
    termios.tcsetwinsize(device, (50, 500))
    shell = await asyncio.create_subprocess_exec(
        *(program, *flags, "-i"),
        env=environment(home) | {"TERM": "dumb"},
        cwd=home,
        **dict.fromkeys(("stdin", "stdout", "stderr"), device),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    screen, loop = asyncio.StreamReader(), asyncio.get_running_loop()
    loop.add_reader(keyboard, lambda: screen.feed_data(os.read(keyboard, 4096)))

    async def press(keys, until):
        os.write(keyboard, keys.encode())
        async with asyncio.timeout(120):
            return (await screen.readuntil(until.encode())).decode()

    async def tab(line):
        shown = await press(f"{line}\t\x14", "</line>")
        assert not re.search("Traceback|pinfold:|Error", shown), shown
        return re.search("<line>(.*)</line>", shown)[1].rstrip()

    try:
        await press(f"{setup}; {SHOW[name]}; printf '<%s>' ready\n", "<ready>")
        yield tab
    finally:
        loop.remove_reader(keyboard)
        shell.kill()
        await shell.wait()
        os.close(keyboard)
        os.close(device)


async def assert_completes(shell, home, endings):
    async with terminal(shell, home) as tab:

        async def ending(line):
            """On a loaded machine a look-up runs out of patience and offers nothing. One then tries again."""
            for _ in range(5):
                if (shown := await tab(line)) != line.rstrip() or not endings[line]:
                    break
            return shown.removeprefix(line)

        assert {line: await ending(line) for line in endings} == endings
    assert not (home / "ran").exists()


async def test_bash_completes_names_after_words_that_it_splits_or_leaves_quoted(near, tmp_path):
    endings = {
        f"pinfold --context={ODD} explain ": "far-pod",
        "pinfold drain --kubeconfig ~/'far config' ": "far-1",
        "pinfold top --output=j": "son",
    }
    await assert_completes("bash", tmp_path, endings)


@pytest.mark.lengthy
@pytest.mark.parametrize("shell", SHELLS)
async def test_each_shell_completes_names(near, tmp_path, shell):
    endings = {
        "pinfold unc": "ordon",
        "pinfold map ": "worker-1",
        "pinfold map x": "",
        "pinfold -n team explain ": "web-0",
        "pinfold top node/": "worker-1",
        "pinfold explain ": "db-0",
        "pinfold explain -n team ": "web-0",
        "pinfold explain --namespace=team pod/w": "eb-0",
        f"pinfold cordon --context {ODD} ": "far-1",
        "pinfold map --kubeconfig ~/far ": "far-1",
        'pinfold map --kubeconfig "$HOME/far config" ': "far-1",
        "pinfold map --kubeconfig missing w": "",
    }
    await assert_completes(shell, tmp_path, endings)


@pytest.mark.lengthy
async def test_zsh_also_loads_the_script_from_its_fpath(near, tmp_path, monkeypatch):
    setup = "pinfold completion zsh >_pinfold; fpath+=(~); autoload compinit; compinit -u -D"
    monkeypatch.setitem(SHELLS, "zsh", (["-f"], setup))
    await assert_completes("zsh", tmp_path, {"pinfold map ": "worker-1", "pinfold unc": "ordon"})


@pytest.mark.lengthy
async def test_kubectl_itself_passes_the_line_on(near, tmp_path):
    kubectl = (await asyncio.to_thread(packaged_programs))["kubectl"]
    for words, name in [(("explain", "-n", "team"), "web-0"), (("--context", ODD, "map"), "far-1")]:
        said = await output_of(
            tmp_path, "sh", "-c", '"$@" 2>/dev/null', "-", kubectl, "__complete", "pinfold", *words, ""
        )
        assert said.split() == [name, ":4"]
