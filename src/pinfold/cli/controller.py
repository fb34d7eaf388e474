"""`pinfold controller`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.serving import BindAddress, Kubeconfig, Verbosity, check_verbosity, parse_bind_address
from pinfold.model.config import ControllerConfig
from pinfold.model.errors import InputError
from pinfold.settings.keys import is_subdomain


def controller(
    *,
    namespace: Annotated[
        str, Parameter(metavar="NAME", help="Where the replicas keep their lease.")
    ] = "kube-system",
    kubeconfig: Kubeconfig = None,
    bind_address: BindAddress = ":8081",
    verbosity: Verbosity = 2,
) -> None:
    check_verbosity(verbosity)
    if not is_subdomain(namespace) or "." in namespace:
        raise InputError(f"--namespace {namespace[:80]!r} is not a name; write one such as kube-system")
    host, port = parse_bind_address(bind_address)
    from pinfold.controller.main import run

    run(ControllerConfig(namespace, Path(kubeconfig) if kubeconfig else None, host, port, verbosity))
