"""Runs one program in given cgroups and namespaces: `python -m lab.isolation.launcher PLAN ARGV...`.

The launcher stays outside as the program's parent and ends as the program does. Unlike nsenter, it
reports the program's pid and does not stop when the program is stopped. It runs for every command on a
node, so it imports little.
"""

import json
import os
import resource
import signal
import sys

from lab.isolation import syscalls


def _become(argv: list[str], cgroups: list[str], enter: dict[str, int], create: list[str]) -> None:
    # Cgroups first: a new cgroup namespace is rooted where its maker stands.
    for path in cgroups:
        fd = os.open(path, os.O_WRONLY)
        os.write(fd, b"0")
        os.close(fd)
    for kind, fd in enter.items():
        syscalls.setns(fd, kind)
    for kind in create:
        syscalls.unshare(kind)
    # An ignored signal stays ignored across exec, and Python or a shell's `&` ignores these.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execvp(argv[0], argv)


def _report(fd: int, child: int) -> None:
    status = os.read(os.open(f"/proc/{child}/status", os.O_RDONLY), 1 << 16)
    inner = next(line for line in status.splitlines() if line.startswith(b"NSpid:")).split()[-1]
    os.write(fd, b"%d %s" % (child, inner))
    os.close(fd)


def _end_like(child: int) -> None:
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def main() -> None:
    plan, argv = json.loads(sys.argv[1]), sys.argv[2:]
    os.set_inheritable(plan["report"], False)
    enter = {kind: os.open(path, os.O_RDONLY) for kind, path in plan["enter"].items()}
    # The user namespace first: it gives the right to make or enter the others.
    if "user" in enter:
        syscalls.setns(enter.pop("user"), "user")
    elif plan["rootless"]:
        syscalls.become_root()
    # A pid namespace takes in only the children of whoever joins it.
    if "pid" in enter:
        syscalls.setns(enter.pop("pid"), "pid")
    else:
        syscalls.unshare("pid")
    if child := os.fork():
        try:
            _report(plan["report"], child)
        finally:
            _end_like(child)
    try:
        _become(argv, plan["cgroups"], enter, plan["create"])
    except OSError as error:
        print(f"Cannot run {argv[0]}: {error}", file=sys.stderr, flush=True)
    os._exit(127)


if __name__ == "__main__":
    main()
