"""The entry point: finds the command, and turns errors into one line."""

import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from pinfold.cli.program import run_program

# The rest is imported inside `run_program`, where a Ctrl-C gives no traceback.
if TYPE_CHECKING:
    from cyclopts import App

    from pinfold.config.programs import AgentConfig

# With its module. Each is imported only when it runs, so that the agent carries neither the others nor rich.
_COMMANDS = {
    "agent": ("serve.agent", "Serve claims on this node."),
    "check": ("local.check", "Check config files, sysfs overlays, rc.conf and patches."),
    "claim": ("cluster.claim", "Print an aligned claim template for given amounts."),
    "completion": ("completion", "Print the script that completes pinfold in a shell."),
    "controller": ("serve.controller", "Do what needs the whole cluster."),
    "cordon": ("admin.cordon", "Stop new allocations of a node's devices."),
    "doctor": ("cluster.doctor", "Check the cluster and its nodes, and say what to do."),
    "drain": ("admin.cordon", "Take a node's devices offline, and evict the pods on them."),
    "explain": ("cluster.explain", "Say why a pod or claim waits, or what it was granted."),
    "gatherinfo": ("local.gatherinfo", "Report this node's CPUs and the running agent's settings."),
    "introspect": ("local.introspect", "Describe the agent's metrics, as JSON."),
    "map": ("cluster.map", "Draw who holds each CPU and cache way of a node."),
    "place": ("local.place", "Show the CPUs that a claim would get."),
    "restore-slices": ("serve.hooks", "Give other drivers' slices their own values back."),
    "retire": ("serve.hooks", "Have the agents give every node back, before an uninstall."),
    "selftest": ("cluster.selftest", "Make small claims on a node, and measure that they hold."),
    "setup-runtime": ("serve.setup_runtime", "Turn on NRI and CDI in this node's containerd."),
    "slices": ("local.slices", "Show the ResourceSlices that the agent would publish."),
    "top": ("cluster.top", "Show what is allocated and available."),
    "topology": ("local.topology", "Show a machine's sockets, NUMA nodes, L3 caches and cores."),
    "uncordon": ("admin.cordon", "Undo a cordon or a drain."),
    "upgrade-crd": ("serve.hooks", "Bring an installed CRD up to date, in place."),
    "whoami": ("local.whoami", "Inside a container, show what its claims were granted."),
}
KUBECTL_FLAGS = ("--context", "--kubeconfig", "--namespace", "-n", "-o", "--output")
COMPLETE = "__complete"  # The command by which the scripts of cyclopts ask for names.
_SWITCHES = ("-A", "--all-namespaces")
_FUNCTIONS = {"map": "draw_map"}


def main() -> None:
    run_program(lambda: run(_command_line(), may_fork=True))


def _command_line() -> list[str]:
    from pinfold.cli.dracpu import is_their_program

    return sys.argv if is_their_program(sys.argv[0]) else sys.argv[1:]


def run(arguments: Sequence[str], *, may_fork: bool = False) -> int:
    """Runs one command and returns its exit status."""
    from pinfold.cli.dracpu import translate
    from pinfold.model.errors import PinfoldError

    try:
        arguments = translate(command_first(arguments))
        if may_fork and arguments[:1] == ["agent"]:
            from pinfold.cli.serve.apart import in_child

            result = in_child(lambda: _call(arguments))  # The parsers of flags and of YAML stay behind.
        else:
            result = _call(arguments)
        return result if isinstance(result, int) else _serve(result)
    except PinfoldError as error:
        return _fail(str(error))
    except ExceptionGroup as group:  # How a task group of the agent reports.
        errors = list(_leaves(group))
        if not all(isinstance(error, PinfoldError) for error in errors):
            raise
        return _fail("; ".join(map(str, errors)))


def _call(arguments: Sequence[str]) -> "int | AgentConfig":
    """The command's exit status, or for `agent` what to serve with."""
    from cyclopts import CycloptsError

    try:
        result: int | AgentConfig | None = build_app()(arguments)
    except CycloptsError as error:
        command = f"pinfold {arguments[0]}" if arguments and arguments[0] in _COMMANDS else "pinfold"
        return _fail(f"{error} See `{command} --help`.")
    return result or 0


def _serve(config: "AgentConfig") -> int:
    from pinfold.cli.serve.startup import fast_imports

    with fast_imports():
        from pinfold.agent.main import run

    run(config)
    return 0


def command_first(arguments: Sequence[str]) -> list[str]:
    """kubectl's users put its flags before the command too."""
    if arguments[:1] == [COMPLETE]:  # Its last word is still being typed, and stays last.
        return [COMPLETE, *command_first(arguments[1:-1]), *arguments[1:][-1:]]
    start = 0
    while start < len(arguments) and arguments[start].partition("=")[0] in (*KUBECTL_FLAGS, *_SWITCHES):
        start += 1 if "=" in arguments[start] or arguments[start] in _SWITCHES else 2
    return [*arguments[start : start + 1], *arguments[:start], *arguments[start + 1 :]]


def build_app() -> "App":
    from cyclopts import App, Parameter

    app = App(
        name="pinfold",
        help="Gives a Kubernetes container its own part of the machine.",
        help_format="plaintext",  # Markdown rendering would double the time that --help takes.
        version=_version,
        default_parameter=Parameter(negative=()),
        print_error=False,
        exit_on_error=False,
        suppress_keyboard_interrupt=False,
        result_action="return_value",
    )
    for name, (module, summary) in _COMMANDS.items():
        function = _FUNCTIONS.get(name, name.replace("-", "_"))
        app.command(f"pinfold.cli.{module}:{function}", name=name, help=summary)
    return app


def _version() -> str:
    from importlib.metadata import version

    return version("pinfold")


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _leaves(inner)
    else:
        yield error


def _fail(message: str) -> int:
    from pinfold.cli.output import warn

    warn(message)
    return 1
