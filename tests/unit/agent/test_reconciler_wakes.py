"""What starts a round, apart from the timer."""

import asyncio
from dataclasses import replace

from pinfold.agent.reconciler import Reconciler
from pinfold.core.claims import book
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.resources.memory.rules.answers import MemoryRules
from testing.memory import granted, result
from testing.values import node_state
from testing.waiting import running, until


class QuietMemory(MemoryRules):
    pauses = (3600.0,)
    rounds = 0

    def observe(self, node, starting):
        self.rounds += 1
        return

    def sources(self, node):
        return None


async def test_a_memory_claim_is_in_doubt_as_soon_as_the_cgroups_are_out_of_sight():
    memory, grant = QuietMemory(), granted("db", result("1Gi"))
    store = Store(book(replace(node_state(), runtime_problem=None), memory, grant).node, print)
    env = Environment(client=None, boot_id="boot")

    def verdict(node):
        return node.shortfalls.get("memory", {}).get(grant.claim.uid)

    async with running(Reconciler(memory, env, store, store.changes(memory.inputs), print).run()):
        assert await store.until(lambda node: verdict(node) == "", 5)
        store.commit(replace(store.state, sees_cgroups=False))  # As a round of the CPUs finds.
        assert await store.until(lambda node: "cannot see the cgroups" in verdict(node), 5)


async def test_a_burst_of_hooks_costs_one_round():
    memory, store = QuietMemory(), Store(node_state(), print)
    env = Environment(client=None, boot_id="boot")
    reconciler = Reconciler(memory, env, store, store.changes(memory.inputs), print)
    async with running(reconciler.run()):
        await until(lambda: reconciler.is_reconciled)
        before = memory.rounds
        for _ in range(5):
            reconciler.shortly()
        assert not reconciler.is_reconciled
        await until(lambda: reconciler.is_reconciled)
        assert memory.rounds == before + 1
        reconciler.shortly()
        await reconciler.reconcile()  # An earlier round serves it too.
        assert reconciler.is_reconciled
        await asyncio.sleep(0.2)
        assert memory.rounds == before + 2
