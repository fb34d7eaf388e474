"""`pinfold controller`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from pinfold.cli.serve.flags import BindAddress, Kubeconfig, Verbosity, check_verbosity, parse_bind_address
from pinfold.config.keys import is_subdomain
from pinfold.config.programs import AdmissionConfig, Caller, ControllerConfig, Cover
from pinfold.model.errors import InputError


def controller(
    *,
    namespace: Annotated[
        str, Parameter(metavar="NAME", help="Where the replicas keep their lease.")
    ] = "kube-system",
    release: Annotated[
        str,
        Parameter(metavar="NAME", help="The Helm release for whose new pods it makes room on full nodes."),
    ] = "",
    kubeconfig: Kubeconfig = None,
    bind_address: BindAddress = ":8081",
    verbosity: Verbosity = 2,
    preemption: Annotated[
        bool,
        Parameter(negative=(), help="Evict pods of lower priority for one that waits for their devices."),
    ] = False,
    pin_pods: Annotated[
        bool, Parameter(negative=(), help="Give claims to annotated pods, and in labelled namespaces.")
    ] = False,
    uncovered_claims: Annotated[
        str,
        Parameter(
            metavar="ACTION", help="For a pod that requests less than it claims: raise, warn, deny, ignore."
        ),
    ] = "ignore",
    claim_quotas: Annotated[bool, Parameter(negative=(), help="Enforce ClaimQuotas.")] = False,
    foreign_drivers_from: Annotated[
        str, Parameter(metavar="CONFIGMAP", help="Patch the slices of the other drivers that it lists.")
    ] = "",
    webhook_name: Annotated[
        str, Parameter(metavar="NAME", help="Of the webhook's Service, Secret and configurations.")
    ] = "pinfold-admission",
    webhook_port: Annotated[int, Parameter(metavar="PORT", help="On the host of --bind-address.")] = 9443,
    webhook_client_ca: Annotated[
        str, Parameter(metavar="FILE", help="Answer only callers with a certificate of this authority.")
    ] = "",
    webhook_client_name: Annotated[
        str, Parameter(metavar="NAME", help="The common name that such a certificate must have.")
    ] = "",
) -> None:
    check_verbosity(verbosity)
    _check_name("--namespace", namespace, "kube-system")
    _check_name("--webhook-name", webhook_name, "pinfold-admission")
    if release and not is_subdomain(release):
        raise InputError(f"--release {release[:80]!r} is not a name; write one such as pinfold")
    if foreign_drivers_from and not is_subdomain(foreign_drivers_from):
        raise InputError(
            f"--foreign-drivers-from {foreign_drivers_from[:80]!r} is not a ConfigMap's name; "
            "write one such as pinfold-foreign-drivers"
        )
    host, port = parse_bind_address(bind_address)
    if uncovered_claims not in tuple(Cover):
        raise InputError(
            f"--uncovered-claims {uncovered_claims[:80]!r} is unknown; write raise, warn, deny or ignore"
        )
    admission = None
    if pin_pods or claim_quotas or foreign_drivers_from or uncovered_claims != Cover.OFF:
        if not 0 < webhook_port < 1 << 16 or webhook_port == port:
            raise InputError(
                f"--webhook-port {webhook_port} is unusable; write 1 to 65535, other than --bind-address's"
            )
        caller = _caller(webhook_client_ca, webhook_client_name)
        admission = AdmissionConfig(
            webhook_name,
            webhook_port,
            pin_pods,
            Cover(uncovered_claims),
            claim_quotas,
            caller,
            foreign_drivers_from,
        )
    from pinfold.controller.main import run

    run(
        ControllerConfig(
            namespace, Path(kubeconfig) if kubeconfig else None, host, port, verbosity, admission, preemption
        ),
        release,
    )


def _caller(file: str, name: str) -> Caller | None:
    if not (file or name):
        return None
    if not (file and name):
        raise InputError("--webhook-client-ca and --webhook-client-name go together; give both or neither")
    import ssl

    try:
        authority = Path(file).read_text(encoding="ascii", errors="ignore")
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_verify_locations(cadata=authority)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--webhook-client-ca {file} is unusable ({error}); name a file of certificates in PEM"
        ) from None
    return Caller(authority, name)


def _check_name(flag: str, name: str, example: str) -> None:
    if not is_subdomain(name) or "." in name:
        raise InputError(f"{flag} {name[:80]!r} is not a name; write one such as {example}")
