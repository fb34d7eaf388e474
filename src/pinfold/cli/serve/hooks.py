"""`pinfold retire`, `pinfold restore-slices` and `pinfold upgrade-crd`, which the chart's hooks run."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from cyclopts import Parameter

from pinfold.cli.output import say
from pinfold.cli.serve.flags import Kubeconfig
from pinfold.config.keys import is_subdomain
from pinfold.model.errors import InputError, PinfoldError

# The client is slow to load, which --help and a bad flag need not wait for.
if TYPE_CHECKING:
    from pinfold.kube.client import Client

_Result = TypeVar("_Result")


def retire(
    daemon_sets: Annotated[list[str], Parameter(name="DAEMONSET", help="Those of the agents.")],
    /,
    *,
    namespace: Annotated[str, Parameter(metavar="NAME", help="Where they are.")] = "kube-system",
    # With the pod's start, and the time to call it off, it must fit into Helm's five minutes.
    timeout: Annotated[float, Parameter(metavar="SECONDS", help="How long the agents may take.")] = 210,
    helm_release: Annotated[
        str | None, Parameter(metavar="NAME", help="On a failure, say how to go on with this release.")
    ] = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    if not 0 < timeout < float("inf"):
        raise InputError(f"--timeout {timeout:g} is no time to wait; write a number of seconds, such as 210")
    for name in (namespace, *daemon_sets):
        _check_name(name)
    from pinfold.lifecycle.retirement import Retirement

    try:
        survey = _run(kubeconfig, lambda client: Retirement(client, namespace, daemon_sets).run(timeout))
    except PinfoldError as error:
        if not helm_release:
            raise
        # Helm has marked the release before it runs the hook, and leaves the mark when that fails.
        release = f"{helm_release} -n {namespace}"
        raise PinfoldError(
            f"{error}. Nothing is uninstalled, and you can run `helm uninstall` again. To keep or upgrade "
            f"the release, first run `helm rollback {release} REVISION`, with the last revision in "
            f"`helm history {release}`"
        ) from error
    for warning in survey.warnings():
        say(f"Warning: {warning}")
    say(
        f"The agents of {sum(len(one.pods) - len(one.down) for one in survey.rollouts)} node(s) have retired."
    )


def restore_slices(
    config_map: Annotated[str, Parameter(name="CONFIGMAP", help="It lists the drivers, and is emptied.")],
    /,
    *,
    namespace: Annotated[str, Parameter(metavar="NAME", help="Where it is.")] = "kube-system",
    # Kubernetes' Go helper looks at a slice 30 s after it has changed.
    quiet: Annotated[
        float, Parameter(metavar="SECONDS", help="How long the slices must stay restored.")
    ] = 40,
    kubeconfig: Kubeconfig = None,
) -> None:
    if not 0 < quiet < float("inf"):
        raise InputError(f"--quiet {quiet:g} is no time to wait; write a number of seconds, such as 40")
    for name in (namespace, config_map):
        _check_name(name)
    from pinfold.lifecycle.restoration import restore
    from pinfold.lifecycle.rules.survey import named

    if restless := _run(kubeconfig, lambda client: restore(client, namespace, config_map, quiet, 4 * quiet)):
        # Not an error: by now the agents have retired, and the uninstall cannot be called off.
        say(
            f"Warning: patched values keep coming back in {named(restless)}, as when the webhook does not "
            "answer. Restart their driver, which then publishes its own."
        )
    else:
        say("Other drivers' slices have their own values.")


def upgrade_crd(
    file: Annotated[Path, Parameter(help="The CustomResourceDefinition, as JSON.")],
    /,
    *,
    kubeconfig: Kubeconfig = None,
) -> None:
    try:
        definition = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {file}: {error}; name a file of JSON") from None
    match definition:
        case {"kind": "CustomResourceDefinition", "metadata": {"name": str(name)}, "spec": dict(spec)}:
            _check_name(name)
        case _:
            raise InputError(f"{file} is no CustomResourceDefinition; give one with a name and a spec")
    from pinfold.lifecycle.crd import upgrade_definition

    has_changed = _run(kubeconfig, lambda client: upgrade_definition(client, name, spec))
    say(f"The CRD {name} is {'upgraded' if has_changed else 'up to date'}.")


def _check_name(name: str) -> None:
    if not is_subdomain(name):
        raise InputError(f"{name[:80]!r} is not a name; write lower-case letters, digits, hyphens and dots")


def _run(kubeconfig: str | None, work: "Callable[[Client], Awaitable[_Result]]") -> _Result:
    import asyncio

    from pinfold.kube.client import Client
    from pinfold.kube.credentials import load_credentials

    async def connected() -> _Result:
        async with Client(load_credentials(Path(kubeconfig) if kubeconfig else None)) as client:
            return await work(client)

    return asyncio.run(connected())
