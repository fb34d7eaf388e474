from dataclasses import fields, replace
from fractions import Fraction
from typing import NamedTuple

import pytest

from pinfold.core import claims, containers
from pinfold.core.state import Tracked
from pinfold.model.cgroup import ContainerReading, PodQuota
from pinfold.model.container import NO_ADJUSTMENT, Adjustment, CpuResources, Update
from pinfold.model.errors import ContainerRefusedError
from pinfold.resources.cpu.rules.repair import LiftQuota, Observed, SetPodQuota, WriteCpuset
from pinfold.resources.cpu.rules.state import Confinement, cpu_hold
from pinfold.resources.cpu.rules.status import cpu_shortfalls, unused_claims
from testing.values import CPU_RULES, claim, container, cpus, injected, node_state, sandbox, share

ALL, POOL, OWN = cpus("0-7"), cpus("0-3,6-7"), cpus("4-5")


class Said(NamedTuple):
    """All of a hook's reply, so that one comparison also shows what it leaves out."""

    adjustment: Adjustment = NO_ADJUSTMENT
    updates: tuple[Update, ...] = ()
    reasons: tuple[str, ...] = ()  # Of its notices.


class Node:
    def __init__(self):
        self.state = node_state()

    def answer(self, hook, *arguments, **options):
        self.state, notices, updates, adjustment = hook(self.state, *arguments, **options)
        return Said(adjustment, tuple(updates), tuple(notice.reason for notice in notices))

    def hear(self, hook, subject):
        self.state, notices = hook(self.state, subject)
        return list(notices)

    def prepare(self, name="a", *results, **extra):
        grant = CPU_RULES.allocate(self.state, claim(name, *(results or [share(2)]), **extra), secret=name)
        self.state = claims.book(self.state, CPU_RULES, grant).node
        return grant

    def run(self, new):
        said = self.answer(containers.create, new)
        self.hear(containers.started, new)
        return said

    def pushed(self):
        """The updates that are due outside a hook."""
        return list(self.answer(containers.catch_up, running_only=True).updates)

    def repairs(self, readings, quotas):
        plan = CPU_RULES.plan(self.state, Observed(readings, quotas))
        self.state = containers.untold(self.state, plan.untold)
        return plan.writes


@pytest.fixture
def node():
    return Node()


def test_the_reply_that_pins_a_claimant_moves_the_others_and_later_replies_do_not(node):
    assert node.run(container("web")) == Said(Adjustment(ALL))
    env = injected(node.prepare())
    assert node.run(container("db", env=env)) == Said(Adjustment(OWN), (Update("web", POOL),))
    assert node.run(container("cache")) == Said(Adjustment(POOL))


def test_a_container_that_names_one_request_gets_its_cpus_and_reads_so(node):
    grant = node.prepare("a", share(2, request="x"), share(1, request="y"))
    assert node.run(container("one", "pod", injected(grant, "y"))) == Said(
        Adjustment(cpus("6"), env={"DRA_CPUSET_uid-a": "6"})
    )
    assert node.run(container("both", "pod", injected(grant))) == Said(Adjustment(cpus("4-6")))


def test_a_container_with_two_claims_gets_both(node):
    env = injected(node.prepare()) | injected(node.prepare("b", share(1, device="cpudevnuma000")))
    assert node.run(container("db", env=env)) == Said(Adjustment(cpus("2,4-5")))


def test_a_forged_cpuset_variable_gains_nothing(node):
    node.prepare()
    assert node.run(container("thief", env={"DRA_CPUSET_uid-a": "4-5"})) == Said(Adjustment(POOL))


@pytest.mark.parametrize(
    "env",
    [
        {"PINFOLD_GRANT_uid-a_0": "0" * 32 + "/4-5"},
        {"PINFOLD_GRANT_uid-a_0": ""},
        {"PINFOLD_GRANT_uid-a_0": "\udcffé"},
        {"PINFOLD_GRANT_uid-a_7": "x"},
        {"PINFOLD_GRANT_uid-none_0": "x"},
    ],
)
def test_a_forged_token_gains_nothing_and_is_reported(node, env):
    node.prepare()
    assert node.run(container("thief", env=env)) == Said(Adjustment(POOL), reasons=("UnknownGrant",))


def test_a_true_token_is_worthless_in_another_namespace_and_cannot_be_widened(node):
    env = injected(node.prepare())
    assert node.run(container("thief", env=env, namespace="other")).adjustment == Adjustment(POOL)
    widened = {name: value.replace("/4-5", "/0-7") for name, value in env.items()}
    assert node.run(container("db", env=widened)).adjustment == Adjustment(OWN)


def test_a_second_pod_on_a_claim_is_refused_until_the_first_pod_ends(node):
    env = injected(node.prepare())
    node.run(container("first", env=env))
    node.answer(containers.stop, "first")
    with pytest.raises(ContainerRefusedError, match="in use by pod default/first"):
        node.run(container("second", env=env))
    node.hear(containers.sandbox_stopped, sandbox("first"))
    assert node.run(container("second", env=env)) == Said(Adjustment(OWN))


def test_stopping_a_container_frees_nothing(node):
    env = injected(node.prepare())
    node.run(container("init", "pod", env))
    node.answer(containers.stop, "init")
    assert Confinement(node.state).pool == POOL
    assert node.run(container("app", "pod", env)) == Said(Adjustment(OWN))


@pytest.mark.parametrize("known", [True, False])
def test_a_late_event_does_not_revive_a_stopped_container(node, known):
    brief = container("brief")
    if known:
        node.answer(containers.create, brief)
    node.answer(containers.stop, "brief")
    node.hear(containers.started, brief)
    node.prepare()
    assert node.pushed() == []


def test_synchronize_corrects_only_what_is_wrong_and_keeps_claims_without_containers(node):
    env = injected(node.prepare())
    node.prepare("idle", share(1))
    pool = cpus("0-3,7")
    running = [container("right", cpus=pool), container("wrong"), container("db", env=env, quota=200_000)]
    assert node.answer(containers.synchronize, running) == Said(
        updates=(Update("wrong", pool), Update("db", OWN, lift_quota=True))
    )


def test_synchronize_leaves_a_contested_claim_with_the_pod_that_is_pinned(node):
    env = injected(node.prepare())
    said = node.answer(
        containers.synchronize, [container("late", env=env), container("db", env=env, cpus=OWN)]
    )
    assert said == Said(updates=(Update("late", POOL),), reasons=("ClaimInUse",))


def test_two_instances_of_a_container_share_its_grant_and_a_failed_creation_is_forgotten(node):
    db = container("db", env=injected(node.prepare()), cpus=OWN)
    assert node.answer(containers.synchronize, [db, replace(db, id="older")]) == Said()
    node.answer(containers.stop, "older")
    node.answer(containers.create, container("web"))
    node.answer(containers.create, replace(container("web"), id="retried"))
    assert {id_: cpu_hold(tracked).own for id_, tracked in node.state.containers.items()} == {
        "db": OWN,
        "retried": cpus(""),
    }


def test_an_update_that_a_starting_container_may_have_missed_is_repeated(node):
    web = container("web")
    node.answer(containers.create, web)
    assert Update("web", POOL) in node.run(container("db", env=injected(node.prepare()))).updates
    node.hear(containers.started, web)
    assert node.pushed() == [Update("web", POOL)]
    assert node.pushed() == []


def test_a_container_that_missed_both_list_and_hook_is_taken_in(node):
    node.prepare()
    node.answer(containers.synchronize, [])
    node.hear(containers.started, container("web"))
    assert node.pushed() == [Update("web", POOL)]


def test_a_wrong_cgroup_is_written_and_the_runtime_is_told(node):
    db = container("db", env=injected(node.prepare()), quota=200_000)
    web = container("web")
    node.run(db)
    node.run(web)
    right = {"db": ContainerReading(OWN), "web": ContainerReading(POOL)}
    assert node.repairs(right, {}) == []
    wrong = {"db": ContainerReading(OWN, has_quota=True), "web": ContainerReading(ALL)}
    assert node.repairs(wrong, {}) == [LiftQuota(db), WriteCpuset(web, POOL)]
    assert node.pushed() == [Update("db", OWN, lift_quota=True), Update("web", POOL)]


def test_a_quota_that_only_cruns_scope_has_is_lifted_without_an_update_that_would_bring_it_back(node):
    node.run(db := container("db", env=injected(node.prepare()), quota=200_000))
    assert node.repairs({"db": ContainerReading(OWN, scope_has_quota=True)}, {}) == [LiftQuota(db)]
    assert node.pushed() == []


def test_a_sandbox_that_is_found_with_a_claim_keeps_its_cpus_and_gets_its_pods_quota_back(node):
    pod = replace(sandbox("pod"), pid=7)
    db = container("db", "pod", injected(node.prepare()), cpus=OWN, quota=200_000)
    db, side = (replace(one, sandbox=pod, pid=7) for one in (db, container("side", "pod", quota=10_000)))
    node.answer(containers.synchronize, [db, side])
    writes = node.repairs({"side": ContainerReading(POOL)}, {pod: PodQuota(Fraction(3), lifted=True)})
    assert writes == [WriteCpuset(side, OWN | POOL), SetPodQuota(pod, lifted=False)]


@pytest.mark.parametrize(
    ("quota", "lifted"), [(0, False), (199_000, False), (200_000, True), (300_000, True)]
)
def test_only_a_limit_that_covers_the_cpus_is_lifted(node, quota, lifted):
    said = node.run(container("db", env=injected(node.prepare()), quota=quota))
    assert said == Said(Adjustment(OWN, lift_quota=lifted))


def test_a_resize_keeps_the_pin_and_a_lower_limit_applies(node):
    db = container("db", env=injected(node.prepare()), quota=200_000)
    node.run(db)
    assert node.answer(containers.resize, db, CpuResources(quota=300_000)) == Said(
        updates=(Update("db", OWN, lift_quota=True),)
    )
    assert node.answer(containers.resize, db, CpuResources(quota=100_000)) == Said()
    assert node.answer(containers.resize, db, CpuResources(cpus=ALL)) == Said(updates=(Update("db", OWN),))


def test_a_resize_that_overtakes_an_update_does_not_bring_the_old_cpuset_back(node):
    node.run(container("web"))
    node.prepare()
    assert node.pushed() == [Update("web", POOL)]
    resize = CpuResources(quota=100_000)
    stale, current = container("web", cpus=ALL), container("web", cpus=POOL)
    assert node.answer(containers.resize, stale, resize) == Said(updates=(Update("web", POOL),))
    assert node.answer(containers.resize, current, resize) == Said()


@pytest.mark.parametrize(
    ("sidecar_quota", "pod_limit", "lifted"),
    [(10_000, "2.1", True), (1_000, "2.005", True), (250_000, "2.5", False), (0, "3", False)],
)
def test_the_pod_quota_is_lifted_only_if_no_sidecar_gains(node, sidecar_quota, pod_limit, lifted):
    node.run(container("db", "pod", injected(node.prepare()), quota=200_000))
    node.run(container("sidecar", "pod", quota=sidecar_quota))
    before = PodQuota(Fraction(pod_limit), lifted=not lifted)
    assert node.repairs({}, {sandbox("pod"): before}) == [SetPodQuota(sandbox("pod"), lifted)]
    assert node.repairs({}, {sandbox("pod"): replace(before, lifted=lifted)}) == []


def test_a_claim_that_its_running_pod_never_used_is_reported(node):
    grant = node.prepare(pod_uids=("pod-db",))
    assert unused_claims(node.state) == {}
    node.run(container("sidecar", "db"))
    assert unused_claims(node.state)["uid-a"].about == sandbox("db")
    node.run(container("init", "db", injected(grant)))
    node.answer(containers.synchronize, [container("sidecar", "db")])
    assert unused_claims(node.state) == {}


def test_telling_a_container_its_cpus_keeps_all_else_that_is_known_of_it():
    tracked = Tracked(*(field.name for field in fields(Tracked)))
    assert tracked.telling(OWN) == replace(tracked, told=OWN)


def test_a_recalled_user_keeps_its_claim_between_containers(node):
    env = injected(node.prepare())
    recalled = dict.fromkeys(("uid-a", "uid-released"), sandbox("first"))
    said = node.answer(containers.synchronize, [container("second", env=env)], recalled=recalled)
    assert said == Said(updates=(Update("second", POOL),), reasons=("ClaimInUse",))
    assert node.state.users == {"uid-a": sandbox("first")}
    assert node.run(container("first", env=env)) == Said(Adjustment(OWN))


def test_a_pinned_container_outranks_a_recalled_user(node):
    second = replace(container("second", env=injected(node.prepare())), resources=CpuResources(OWN))
    assert node.answer(containers.synchronize, [second], recalled={"uid-a": sandbox("first")}) == Said()
    assert node.state.users == {"uid-a": sandbox("second")}


def test_a_claim_passes_to_one_container_that_ran_without_it(node):
    env = injected(node.prepare())
    node.answer(containers.synchronize, [container(name, env=env) for name in ("first", "second", "third")])
    assert node.hear(containers.sandbox_stopped, sandbox("first")) == []
    assert node.pushed() == [Update("second", OWN)]
    node.hear(containers.sandbox_stopped, sandbox("second"))
    assert node.pushed() == [Update("third", OWN)]


@pytest.mark.parametrize("first_runs", [True, False])
def test_being_pinned_by_one_claim_wins_no_other(node, first_runs):
    contested, other = injected(node.prepare()), node.prepare("b", share(1))
    second = replace(container("second", env=contested | injected(other)), resources=CpuResources(other.cpus))
    first = replace(container("first", env=contested), resources=CpuResources(OWN))
    running, recalled = ([second, first], {}) if first_runs else ([second], {"uid-a": first.sandbox})
    said = node.answer(containers.synchronize, running, recalled=recalled)
    assert said == Said(reasons=("ClaimInUse",))
    assert node.state.users == {"uid-a": first.sandbox, "uid-b": second.sandbox}


def test_a_listed_container_that_never_started_gives_way_to_the_one_in_its_place():
    def tracked_after(listed, *hooks):
        state = containers.synchronize(node_state(), listed).node
        for hook, subject in hooks:
            state = hook(state, subject)[0]
        return set(state.containers)

    second = replace(container("web"), id="second")
    first = replace(second, id="first", is_unstarted=True)
    assert tracked_after([first]) == {"first"}
    assert tracked_after([first, second]) == {"second"}
    assert tracked_after([first], (containers.create, second)) == {"second"}
    assert tracked_after([first], (containers.started, first), (containers.create, second)) == {
        "first",
        "second",
    }


def test_the_removal_of_what_has_stopped_replaces_nothing_that_loops_follow(node):
    node.run(container("web"))
    node.run(ending := container("job"))
    node.answer(containers.stop, ending.id)
    node.hear(containers.sandbox_stopped, ending.sandbox)
    stopped = node.state
    assert (list(stopped.containers), len(stopped.sandboxes)) == (["web"], 1)
    node.state = containers.remove(stopped, ending.id)
    node.hear(containers.sandbox_stopped, ending.sandbox)
    assert node.state.containers is stopped.containers
    assert node.state.sandboxes is stopped.sandboxes


def test_each_claim_in_use_names_the_first_neighbour_on_its_own_cpus(node):
    first, second, unused = (node.prepare(name, share(1)) for name in "abc")
    effective = {"clear": cpus("0"), "one": first.cpus | unused.cpus, "both": ALL, "late": ALL}
    for name in effective:
        node.run(container(name))
    for grant in (first, second):
        node.run(container(grant.claim.name, env=injected(grant)))
        effective[grant.claim.name] = grant.cpus
    found = cpu_shortfalls(node.state, effective, {})
    assert {uid: cause.split()[1] for uid, cause in found.items()} == {
        first.claim.uid: "one",
        second.claim.uid: "both",
    }
