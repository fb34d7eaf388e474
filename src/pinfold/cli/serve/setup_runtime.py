"""`pinfold setup-runtime`."""

import os
import posixpath
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.output import say
from pinfold.model.errors import InputError, PinfoldError
from pinfold.runtime_setup.hostroot import HostRoot
from pinfold.runtime_setup.journal import Journal
from pinfold.runtime_setup.survey import Job, survey


def setup_runtime(
    *,
    host_root: Annotated[Path, Parameter(metavar="DIR", help="Where the node's / is mounted.")] = Path("/"),
    dry_run: Annotated[bool, Parameter(help="Print the change as a diff, and make none.")] = False,
    require_plugin: Annotated[
        bool, Parameter(help="Have containerd refuse new containers while the agent is away.")
    ] = False,
    containerd_config: Annotated[
        str | None,
        Parameter(metavar="PATH", help="The file's path on the node. Default: the running containerd's."),
    ] = None,
    restart_command: Annotated[
        str | None,
        Parameter(metavar="CMD", help="A shell command for the node. Default: systemd's or OpenRC's."),
    ] = None,
    timeout: Annotated[
        float, Parameter(metavar="SECONDS", help="How long containerd may take to come back.")
    ] = 120,
) -> None:
    if not 0 < timeout < float("inf"):
        raise InputError(f"--timeout {timeout:g} is no time to wait; write a number of seconds, such as 120")
    if containerd_config and not posixpath.isabs(containerd_config):
        raise InputError(f"--containerd-config {containerd_config} is relative; write its path on the node")
    config_path = posixpath.normpath(containerd_config) if containerd_config else None
    require_plugin = require_plugin and not _is_retiring()
    try:
        _run(Job(HostRoot(host_root), require_plugin, config_path, restart_command, timeout, _say), dry_run)
    except OSError as error:
        raise PinfoldError(
            f"cannot set up the runtime: {error}; correct that and run again, as root and with the node's / "
            "writable at --host-root"
        ) from None


def _is_retiring() -> bool:
    """The agent then leaves for good, and a runtime that required it would start nothing."""
    from pinfold.config.keys import boolean

    try:
        return boolean(os.environ.get("PINFOLD_RETIRE") or "false")
    except InputError as error:
        raise InputError(f"PINFOLD_RETIRE: {error}") from error


def _run(job: Job, dry_run: bool) -> None:
    # The late imports keep tomlkit and subprocess out of a run that has nothing to do.
    attempt = Journal(job.host).attempt()
    if attempt and attempt.phase != "failed":
        if dry_run:
            job.say(f"An earlier run stopped while {attempt.phase}. A real run would finish that first.")
        else:
            from pinfold.runtime_setup.steps import resume

            resume(job)
    if work := survey(job):
        from pinfold.runtime_setup.steps import carry_out, preview

        (preview if dry_run else carry_out)(job, work)


def _say(text: str) -> None:
    # The log goes through the containerd that is being restarted. Losing a line must not stop a rollback.
    with suppress(OSError):
        for line in text.split("\n"):
            say(line.expandtabs())
