"""The entry point: finds the command, and turns errors into one line."""

import os
import sys
from collections.abc import Iterator, Sequence

from cyclopts import App, CycloptsError, Parameter

from pinfold.model.errors import PinfoldError

# Each is imported only when it runs, so that the agent carries neither the others nor rich.
_COMMANDS = {
    "agent": "Serve CPU claims on this node.",
    "place": "Show the CPUs that a claim would get.",
    "slices": "Show the ResourceSlices that the agent would publish.",
    "topology": "Show a machine's sockets, NUMA nodes, L3 caches and cores.",
}


def main(arguments: Sequence[str] | None = None) -> None:
    sys.exit(run(sys.argv[1:] if arguments is None else arguments))


def run(arguments: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    try:
        _app()(arguments)
        sys.stdout.flush()
    except CycloptsError as error:
        command = f"pinfold {arguments[0]}" if arguments and arguments[0] in _COMMANDS else "pinfold"
        return _fail(f"{error} See `{command} --help`.")
    except PinfoldError as error:
        return _fail(str(error))
    except ExceptionGroup as group:  # How a task group of the agent reports.
        errors = list(_leaves(group))
        if not all(isinstance(error, PinfoldError) for error in errors):
            raise
        return _fail("; ".join(map(str, errors)))
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return 0


def _app() -> App:
    app = App(
        name="pinfold",
        help="Gives a Kubernetes container its own part of the machine.",
        help_format="plaintext",  # Markdown rendering would double the time that --help takes.
        version=_version,
        default_parameter=Parameter(negative=()),
        print_error=False,
        exit_on_error=False,
        result_action="return_value",
    )
    for name, summary in _COMMANDS.items():
        app.command(f"pinfold.cli.{name}:{name}", name=name, help=summary)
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
    print("pinfold:", *message.split(), file=sys.stderr)
    return 1
