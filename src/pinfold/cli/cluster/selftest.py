"""`pinfold selftest`."""

import sys
from collections import Counter
from typing import Annotated, get_args

from cyclopts import Parameter

from pinfold.cli.connect import CURRENT_CLUSTER, Connection
from pinfold.cli.kubectl_compat import node_name
from pinfold.cli.names import nodes
from pinfold.cli.output import Output, as_document, print_document, print_wrapped, warn
from pinfold.model.errors import InputError
from pinfold.selftest.rules.results import FAILED, NOT_MEASURED, PASSED, SKIPPED, Check, Verdict, exit_status

_LONGEST_TIMEOUT = 3600


def selftest(
    node: Annotated[str, Parameter(help="The node's name.", completer=nodes)],
    /,
    *,
    only: Annotated[
        list[Check] | None, Parameter(metavar="CHECK", help="Run this check. Repeat it. Default: all.")
    ] = None,
    timeout: Annotated[int, Parameter(metavar="SECONDS", help="How long each pod may take.")] = 120,
    namespace: Annotated[
        str | None,
        Parameter(name=["--namespace", "-n"], metavar="NAME", help="For the pods, in place of the agent's."),
    ] = None,
    output: Output = "text",
    cluster: Connection = CURRENT_CLUSTER,
) -> int:
    from pinfold.selftest import session

    if not 1 <= timeout <= _LONGEST_TIMEOUT:
        raise InputError(f"--timeout {timeout} is out of range; give 1 to {_LONGEST_TIMEOUT} seconds")
    name, checks = node_name(node), [check for check in get_args(Check) if not only or check in only]
    verdicts: list[tuple[str, Verdict]] = []

    def tell(check: str, verdict: Verdict) -> None:
        verdicts.append((check, verdict))
        if output == "text":
            print_wrapped(f"{verdict.result:<12} {check:<13} {verdict.message}", hang=27)
            sys.stdout.flush()

    cluster.run(lambda client: session.selftest(client, name, checks, namespace, timeout, tell, warn))
    status = exit_status(verdicts)
    if output == "text":
        counts = Counter(verdict.result for _, verdict in verdicts)
        totals = (f"{one.capitalize()}: {counts[one]}." for one in (PASSED, FAILED, NOT_MEASURED, SKIPPED))
        print("\n" + " ".join(totals))
    else:
        items = [{"check": check, **as_document(verdict)} for check, verdict in verdicts]
        print_document({"node": name, "passed": status == 0, "items": items}, output)
    return status
