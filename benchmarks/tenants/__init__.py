"""On a virtual node: three tenants under the kubelet's static policies, and again after a move to Pinfold."""

from dataclasses import replace

from benchmarks.figures import Figure
from benchmarks.tenants import migration
from benchmarks.tenants.guarantees import Comparison, given_up
from benchmarks.tenants.tenant import Tenants
from benchmarks.tenants.trials import observe
from lab.cluster import start_cluster
from lab.isolation.workspace import CHECKOUT
from lab.versions import options_from_environment
from lab.vm.machine import Machine

GUIDE = CHECKOUT / "docs/guides/migrating.md"


def measure() -> list[Figure]:
    with start_cluster(replace(options_from_environment(), machines=(Machine(),))) as cluster:
        migration.use_static_policies(cluster)
        static = observe(Tenants(cluster, has_claims=False))
        beside_static_memory = migration.move_to_pinfold(cluster)
        pinfold = observe(Tenants(cluster, has_claims=True))
    comparison = Comparison(static.outcomes, pinfold.outcomes, given_up(GUIDE.read_text()))
    print(f"\n{comparison.table()}\n\nBeside the static memory policy alone: {beside_static_memory.seen}.")
    return [
        Figure(
            "Guarantees that are lost, and that the guide does not name", len(comparison.unnamed()), "", 0
        ),
        Figure("Trials that ended early", len(static.failures + pinfold.failures), "", 0),
        Figure("Wrong offers beside the static memory policy", int(not beside_static_memory.holds), "", 0),
    ]
