"""Each verdict can fail: made-up samples of a node with four CPUs."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.chaos import auditor, judge
from tests.chaos.census import amounts
from tests.chaos.record import (
    CPU,
    FROZEN,
    HUGEPAGES,
    MEMORY,
    Booking,
    Container,
    Facts,
    Kill,
    Life,
    Listing,
    Patience,
    Sample,
    Upgrade,
    cpu_set,
    parse_samples,
)
from tests.chaos.report import report
from tests.chaos.sales import NOT_HELD, RELEASING, SLIPPED, gaps, oversales
from tests.chaos.windows import AGENT_DOWN, OFF_ITS_CPUS, ON_A_CLAIM, RUNTIME_NEW, UNLIMITED, windows

LIVES = {
    "db": Life("db", "CPU", claim_uid="db-uid", cpus=1),
    "queue": Life("queue", "CPU", claim_uid="queue-uid", cpus=1),
    "cache": Life("cache", "memory", claim_uid="cache-uid", memory=64),
}
NODE = {CPU: 4000, MEMORY: 1000, HUGEPAGES: 8}
COVERED, SLIPPING = Booking({CPU: 1000}, {CPU: 1000}), Booking({}, {CPU: 1000})
PLACEHOLDER = Booking({CPU: 1000}, is_placeholder=True)


def claimant(pod="db", cpus="3", told="3", **fields):
    return Container(pod, "main", cpus, {f"{pod}-uid": told}, **{"first": told} | fields)


def cache(memory=64, first_memory=64, cpus="0-3"):
    return Container("cache", "main", cpus, first=cpus, memory=memory, first_memory=first_memory)


def shared(cpus="0-2", name="main", **fields):
    return Container("web", name, cpus, **fields)


def at(time, link=1, runtime=1, agents=None, standbys=None, **containers):
    """Unless they are given, an agent has that link, and the standby is connected to any runtime."""
    agents = ({link: "agent-a"} if link else {}) if agents is None else agents
    standbys = ({100 + runtime: "standby-a"} if runtime else {}) if standbys is None else standbys
    return Sample(time, containers, runtime, agents, standbys)


def facts_of(samples, **fields):
    pods = {container.pod for sample in samples for container in sample.containers.values()}
    lives = [life for pod, life in LIVES.items() if pod in pods]
    facts = Facts(Patience(handshake=1, repair=3, blindness=2), lives, capacity=NODE, allocatable=NODE)
    listing = Listing(0, {pod: COVERED if pod in ("db", "queue") else Booking() for pod in pods | {*LIVES}})
    return replace(facts, **{"listings": [listing], "kept_waiting": {"batch": [CPU]}} | fields)


def failed(samples, **fields):
    return {name for name, problems in judge.judge(facts_of(samples, **fields), samples).items() if problems}


def found(samples):
    return [(w.pod, w.fault, w.cause, w.length) for w in windows(samples, LIVES.values(), handshake=1)]


def outage(cpus="0-2"):
    """A shared container starts at 11, while the agent is away from 10 to 14."""
    db = claimant()
    return [
        at(0, db=db),
        at(10, link=0, db=db),
        at(11, link=0, db=db, web=shared(cpus, bare=cpus == "0-3", created=10.5)),
        at(14, link=2, db=db, web=shared()),
    ]


def restart(repaired_at=13.5, attended_at=13, **fields):
    """The runtime is down from 10 to 12, and starts a shared container before it has a plugin."""
    db, astray = claimant(), shared("0-3", **{"bare": True, "created": 12.1} | fields)
    return [
        at(9.5, db=db),
        at(10, link=0, runtime=0, db=db),
        at(12, link=0, runtime=2, standbys={}, db=db),
        at(12.5, link=0, runtime=2, standbys={}, db=db, web=astray),
        at(attended_at, link=0, runtime=2, db=db, web=astray),
        at(repaired_at, link=2, runtime=2, db=db, web=replace(astray, cpus="0-2")),
    ]


def rollout(*, is_handed_over=True):
    """From the pods of "a" to those of "b", between 10 and 20. A shared container starts meanwhile."""
    db, old = claimant(), Container("agent-a", "agent", "0-2")
    both, new = {101: "standby-a", 102: "standby-b"}, {"agents": {2: "agent-b"}}
    return [
        at(0, db=db, old=old),
        at(12, link=int(is_handed_over), standbys=both, db=db, old=old, web=shared()),
        at(13, **new, standbys=both, db=db, old=old),
        at(15, **new, standbys={102: "standby-b"}, db=db),
    ]


KILLED, RESTARTED = [Kill(10, "agent")], [Kill(10, "containerd")]
UPGRADE = Upgrade(10, 20, ["agent-b", "standby-b"])
QUIET = [at(0, web=shared("0-3")), at(1, web=shared(), db=claimant()), at(2, web=shared("0-3"))]


def test_a_good_run_passes_and_has_no_window():
    assert (failed(QUIET), found(QUIET)) == (set(), [])


def test_a_run_that_was_cut_short_or_killed_nothing():
    assert failed(outage(), lives_wanted=1, kills=KILLED) == set()
    assert failed(outage(), lives_wanted=2, kills=KILLED) == {judge.CURTAILED}
    assert "nothing was killed" in judge.judge(facts_of(QUIET, lives_wanted=1), QUIET)[judge.CURTAILED][0]
    assert failed(outage(), lives_wanted=1, kills=KILLED, kept_waiting={}) == {judge.CURTAILED}


def test_a_run_in_which_no_window_could_have_opened():
    assert failed(QUIET, lives_wanted=1, kills=KILLED) == {judge.CURTAILED}
    for began, is_tried in ((10, True), (12, False)):
        verdicts = failed(outage(), lives_wanted=1, kills=KILLED, upgrades=[Upgrade(began, 20)])
        assert (judge.CURTAILED not in verdicts) == is_tried


@pytest.mark.parametrize(("lends", "idle"), [(True, True), (True, False), (False, True)])
def test_only_an_idle_pod_may_be_on_a_claims_cpus_and_only_if_that_lends(lends, idle):
    samples = [at(time, db=claimant(), web=shared("0-3", idle=idle)) for time in (10, 11)]
    verdicts = failed(samples, lives=[replace(LIVES["db"], lends=lends)])
    assert verdicts == (set() if lends and idle else {judge.MISPLACED})


def test_two_claims_on_one_cpu():
    assert failed([at(0, db=claimant(), queue=claimant("queue"))]) == {judge.DOUBLE}
    assert failed([at(0, db=claimant(), queue=claimant("queue", "2", "2"))]) == set()
    assert failed([at(0, db=claimant()), at(1, queue=claimant("queue"))]) == set()


def test_a_pod_that_was_deleted_by_force_may_lose_its_cpus_but_not_share_anothers():
    def verdicts(forced_at, **last):
        lives = [replace(LIVES["db"], forced_at=forced_at), *[LIVES["queue"]] * ("queue" in last)]
        return failed([at(0, db=claimant()), at(2, **last)], lives=lives)

    in_pool = {"db": claimant(cpus="0-3"), "web": shared("0-3")}
    assert verdicts(1, **in_pool) == set()
    assert (
        verdicts(3, **in_pool) == verdicts(None, **in_pool) == {judge.LOST, judge.UNCONFINED, judge.MISPLACED}
    )
    assert verdicts(1, db=claimant(cpus="0-2"), queue=claimant("queue")) == set()
    assert verdicts(1, db=claimant(cpus="0-3"), queue=claimant("queue")) == {judge.UNCONFINED}
    assert judge.DOUBLE in verdicts(1, db=claimant(), queue=claimant("queue"))


def test_a_claim_keeps_its_cpus_between_two_containers():
    before, after = at(0, db=claimant()), at(2, again=claimant())
    assert failed([before, at(1, queue=claimant("queue")), after]) == {judge.DOUBLE}
    assert failed([before, at(1, web=shared("0-3")), after]) == {judge.MISPLACED}


@pytest.mark.parametrize(
    "samples",
    [
        pytest.param([at(0, db=claimant(cpus="2-3", told="2-3"))], id="not what was allocated"),
        pytest.param([at(0, db=Container("db", "main", "0-3"))], id="told nothing"),
        pytest.param([at(0, db=claimant()), at(1, again=claimant(told="2"))], id="changed by a restart"),
        pytest.param(
            [at(9, db=claimant()), at(10, link=0, db=claimant(cpus="0-2"))], id="moved in an outage"
        ),
        pytest.param([at(9, cache=cache()), at(10, link=0, cache=cache(memory=0))], id="memory"),
    ],
)
def test_a_lost_grant(samples):
    assert judge.LOST in failed(samples, kills=KILLED)


@pytest.mark.parametrize(
    ("before", "after"), [([], ["file a"]), (["device a"], []), (["a link"], ["a link"] * 2)]
)
def test_a_leak(before, after):
    assert failed(QUIET, stock_before=before, stock_after=after) == {judge.LEAKED}


def test_a_kill_of_the_agent_excuses_no_window():
    assert (failed(outage(), kills=KILLED), found(outage())) == (set(), [])
    assert failed(outage("0-3"), kills=KILLED) == {judge.MISPLACED}
    assert found(outage("0-3")) == [("web", ON_A_CLAIM, AGENT_DOWN, 3)]


def test_an_upgrade_excuses_no_window():
    samples = rollout()
    samples[1].containers["web"] = shared("0-3", bare=True, created=11.9)
    assert failed(samples, upgrades=[UPGRADE]) == {judge.MISPLACED}


def test_a_window_after_a_restart_of_the_runtime_is_listed_and_passes():
    samples = restart()
    assert (failed(samples, kills=RESTARTED), found(samples)) == (
        set(),
        [("web", ON_A_CLAIM, RUNTIME_NEW, 1)],
    )
    text = report(facts_of(samples, kills=RESTARTED), samples, {})
    assert f"{RUNTIME_NEW}: web/main was {ON_A_CLAIM} for 1.00 s, 0.50 s of it" in text
    assert "1 windows from those (median 1.00 s, longest 1.00 s); 0 other windows" in text


@pytest.mark.parametrize("fields", [{"created": 9}, {"created": 14.1}, {"bare": False}])
def test_a_restart_excuses_only_what_was_created_before_any_plugin(fields):
    assert failed(restart(**fields), kills=RESTARTED) == {judge.MISPLACED}


def test_a_restart_does_not_excuse_a_container_that_was_right_before():
    samples = restart()
    samples[2].containers["web"] = replace(samples[3].containers["web"], cpus="0-2")
    assert failed(samples, kills=RESTARTED) == {judge.MISPLACED}


@pytest.mark.parametrize(
    ("astray", "fault"),
    [
        (claimant("queue", "0-2", "2"), OFF_ITS_CPUS),
        (claimant("queue", "2", "2", first="0-2"), OFF_ITS_CPUS),
        (cache(), ON_A_CLAIM),
        (cache(0, 0, "0-2"), UNLIMITED),
        (cache(64, 0, "0-2"), UNLIMITED),
    ],
)
def test_not_even_a_restart_excuses_a_window_of_a_claimant(astray, fault):
    samples = restart()
    for sample in samples[3:]:
        del sample.containers["web"]
    samples[3].containers["new"] = replace(astray, bare=True, created=12.1)
    assert failed(samples, kills=RESTARTED) == {judge.UNCONFINED}
    assert [one[1] for one in found(samples)] == [fault]


def test_a_late_repair():
    assert failed(restart(16.5), kills=RESTARTED) == {judge.UNREPAIRED}


def test_a_window_that_never_closes():
    samples = restart()[:-1]
    assert failed([*samples, replace(samples[-1], time=20)], kills=RESTARTED) == {judge.UNREPAIRED}


def test_a_runtime_that_is_left_without_a_plugin():
    assert failed(restart(16, attended_at=15.5), kills=RESTARTED) == {judge.UNATTENDED}
    samples = rollout()
    samples[1] = at(12, link=0, standbys={}, db=claimant())
    assert judge.UNATTENDED in failed(samples, upgrades=[UPGRADE])


def test_a_window_between_two_scans_shows_in_the_first_command():
    assert failed([at(0, db=claimant()), at(1, db=claimant(), web=shared(first="0-3"))]) == {judge.MISPLACED}
    assert failed([at(0, db=claimant(first="0-3"))]) == {judge.UNCONFINED}
    assert failed([at(0, web=shared("0-3")), at(1, db=claimant(), web=shared(first="0-3"))]) == set()


def test_with_the_plugin_required_only_pinfolds_own_containers_may_have_a_window():
    assert failed(restart(), kills=RESTARTED, plugin_required=True) == {judge.UNREQUIRED}
    assert failed(restart(name="agent"), kills=RESTARTED, plugin_required=True) == set()


@pytest.mark.parametrize("kills", [[], [Kill(10, "kubelet")], [Kill(2, "agent")], [Kill(2, FROZEN, 3)]])
def test_an_outage_that_no_kill_explains(kills):
    assert failed(outage(), kills=kills) == {judge.UNPROVOKED}


def test_an_agent_may_be_dropped_while_it_is_frozen():
    assert failed(outage(), kills=[Kill(2, FROZEN, 8)]) == set()


def test_the_agents_death_does_not_explain_the_standbys():
    assert failed([at(0), at(10, standbys={})], kills=KILLED) == {judge.UNPROVOKED}


def test_an_upgrade_explains_only_the_end_of_the_old_pods():
    assert failed(rollout(), upgrades=[UPGRADE], upgrades_wanted=1) == set()
    assert failed(rollout()) == {judge.UNPROVOKED}
    crash = replace(rollout()[-1], time=16, agents={})
    assert failed([*rollout(), crash], upgrades=[UPGRADE]) == {judge.UNPROVOKED}


def test_an_old_agent_that_connects_again_must_have_left_for_its_successor():
    back = replace(rollout()[2], time=14, agents={3: "agent-a"})
    again = replace(rollout()[-1], agents={4: "agent-b"})
    killed = {"upgrades": [UPGRADE], "kills": [Kill(13.9, "agent")]}
    assert failed([*rollout()[:3], back, again], **killed) == set()
    assert judge.UNPROVOKED in failed([*rollout(is_handed_over=False)[:3], back, again], **killed)


def test_upgrades_that_did_not_happen_or_had_no_handover():
    assert failed(rollout(), upgrades=[UPGRADE], upgrades_wanted=2) == {judge.UNROLLED}
    assert failed(rollout(), upgrades=[replace(UPGRADE, trouble="it hung")]) == {judge.UNROLLED}
    assert failed(rollout(), upgrades=[replace(UPGRADE, pods=[*UPGRADE.pods, "other"])]) == {judge.UNROLLED}
    assert failed(rollout(is_handed_over=False), upgrades=[UPGRADE]) == {judge.UNROLLED}


def test_a_preempted_pod():
    assert failed(QUIET, preempted={"web": "to make room"}) == {judge.PREEMPTED}


@pytest.mark.parametrize(
    ("winner", "verdicts"),
    [
        ({"priority": 1}, set()),
        ({"priority": 0}, {judge.PREEMPTED}),
        ({"priority": 1, "pod": "another"}, {judge.PREEMPTED}),
        ({"priority": 1, "handed_back": True}, {judge.PREEMPTED}),
        ({"priority": 1, "trouble": "it never ran"}, {judge.PREEMPTED, judge.STUCK}),
    ],
)
def test_a_victim_must_rank_below_a_pod_that_then_runs(winner, verdicts):
    lives = [replace(LIVES["db"], **winner), LIVES["queue"]]
    assert failed(QUIET, lives=lives, victims={"queue": "db"}) - {judge.BLIND} == verdicts


def test_a_stuck_pod():
    assert failed(QUIET, lives=[replace(LIVES["db"], trouble="it never ended")]) == {judge.STUCK}


def test_an_auditor_that_misses_things():
    assert failed(QUIET, lives=list(LIVES.values())) == {judge.BLIND}
    assert failed([*QUIET, replace(at(9), gap=7)]) == {judge.BLIND}
    assert failed([at(0, link=0)]) == failed([at(0, standbys={})]) == {judge.BLIND}
    assert failed([at(0, db=claimant(first=""))]) == {judge.BLIND}
    assert failed(QUIET, listings=[]) == {judge.BLIND}


def listed(time, **pods):
    return Listing(
        time, {name: Booking({CPU: pod}) if isinstance(pod, int) else pod for name, pod in pods.items()}
    )


def sold(samples, **fields):
    return [(one.cause, one.most, one.length) for one in oversales(facts_of(samples, **fields), samples)]


@pytest.mark.parametrize(("request_", "verdicts"), [(3000, set()), (3001, {judge.SHORT})])
def test_a_pool_below_its_requests(request_, verdicts):
    assert failed(QUIET, listings=[listed(0, db=COVERED, web=request_)]) == verdicts


def test_a_placeholder_asks_nothing_of_the_pool():
    samples = [at(0, db=claimant(), web=shared(), hold=Container("hold", "hold", "0-2"))]
    assert failed(samples, listings=[listed(0, db=SLIPPING, web=3000, hold=PLACEHOLDER)]) == set()


@pytest.mark.parametrize(("resource", "claimed"), [(MEMORY, 64), (HUGEPAGES, 4)])
def test_a_page_that_is_promised_twice(resource, claimed):
    def verdicts(more):
        held = Booking({resource: claimed}, {resource: claimed})
        web = Booking({resource: NODE[resource] - claimed + more})
        samples = [at(0, web=shared(), cache=cache())]
        return failed(samples, listings=[listed(0, cache=held, web=web)])

    assert (verdicts(0), verdicts(1)) == (set(), {judge.TWICE})


def test_a_hugepage_limit_beyond_what_the_node_has():
    assert (failed([at(0, web=shared(hugepages=8))]), failed([at(0, web=shared(hugepages=10))])) == (
        set(),
        {judge.TWICE},
    )


LATE_WEB = [at(0), at(2, db=claimant()), at(5, db=claimant(), web=shared()), at(9)]


def slip(*listings):
    return [listed(0), listed(1, db=SLIPPING), *listings, listed(9)]


def test_what_is_sold_before_the_placeholder_is_up_is_listed_and_passes():
    listings = slip(listed(3, db=SLIPPING, web=3500), listed(4, db=SLIPPING, web=3500, hold=PLACEHOLDER))
    assert (failed(LATE_WEB, listings=listings), sold(LATE_WEB, listings=listings)) == (
        set(),
        [(SLIPPED, 500, 4)],
    )
    text = report(facts_of(LATE_WEB, listings=listings), LATE_WEB, {})
    assert f"500m of cpu was {SLIPPED} for 4.00 s" in text
    assert f"1000m of cpu was {NOT_HELD} for 3.00 s" in text


def test_a_slip_excuses_no_more_than_it_lacks_and_nothing_once_it_is_held():
    assert failed(LATE_WEB, listings=slip(listed(3, db=SLIPPING, web=4001))) == {judge.SHORT}
    held = {"db": SLIPPING, "hold": PLACEHOLDER}
    assert failed(LATE_WEB, listings=slip(listed(3, **held), listed(4, **held, web=3500))) == {judge.SHORT}


def test_a_slipped_claim_must_not_take_from_a_pod_that_ran_before():
    samples = [at(0, web=shared("0-3")), at(3, web=shared(), db=claimant())]
    listings = [listed(0, web=3500), listed(1, web=3500), listed(2, web=3500, db=SLIPPING)]
    assert failed(samples, listings=listings) == {judge.SHORT}


def test_a_placeholder_that_is_late():
    samples, listings = [at(0, db=claimant()), at(40, db=claimant())], [listed(0, db=SLIPPING)]
    assert [gap.length for gap in gaps(facts_of(samples, listings=listings), 40)] == [40]
    assert failed(samples, listings=listings) == {judge.UNHELD}
    assert failed(samples, listings=listings, kills=[Kill(5, "kubelet")]) == {judge.UNHELD}
    assert failed(samples, listings=listings, kills=[Kill(5, "controller")]) == set()
    assert failed(samples, listings=[*listings, listed(29, db=SLIPPING, hold=PLACEHOLDER)]) == set()


def test_the_cpus_of_a_pod_that_was_deleted_by_force_must_come_back_soon():
    def run(back_at):
        samples = [at(0, db=claimant()), at(2, web=shared()), at(back_at, web=shared("0-3"))]
        fields = {"listings": [listed(0, db=COVERED), listed(1, web=4000)]}
        fields["lives"] = [replace(LIVES["db"], forced_at=1)]
        return failed(samples, **fields), sold(samples, **fields)

    assert run(5) == (set(), [(RELEASING, 1000, 3)])
    assert run(40)[0] == {judge.SHORT}


def test_a_pod_that_is_handed_back_is_counted_and_not_stuck():
    lives = [LIVES["db"], Life("batch", "slipping", handed_back=True)]
    listings = [listed(0, db=COVERED, batch=SLIPPING), listed(1, db=COVERED)]
    assert failed(QUIET, lives=lives, listings=listings) == set()
    assert "1 of them and 0 others were handed back" in report(
        facts_of(QUIET, lives=lives, listings=listings), QUIET, {}
    )


def test_quantities():
    assert amounts({CPU: "1500m", MEMORY: "2Gi", "pods": "110"}) == {CPU: 1500, MEMORY: 2 << 30}
    assert amounts({CPU: "2", HUGEPAGES: "4194304"}) == {CPU: 2000, HUGEPAGES: 4 << 20}


def test_a_half_written_sample_is_left_out():
    line = '{"time": 1, "containers": {}, "runtime": 1, "agents": {"1": "agent-a"}, "standbys": {}}\n'
    assert parse_samples(line + line[:20]) == [at(1, standbys={})]


def test_cpu_lists():
    assert (cpu_set("0-2,5,1"), cpu_set("")) == ({0, 1, 2, 5}, set())


def test_the_auditor_needs_nothing_but_the_standard_library():
    load = f"import runpy; runpy.run_path({auditor.__file__!r})"
    assert subprocess.run([sys.executable, "-IS", "-c", load], check=False).returncode == 0


def test_only_a_relocatable_claim_may_move_and_only_to_as_many_cpus_that_are_free():
    def verdicts(to, others="0", queue="1", relocatable=True):
        rest = {"b": shared(others), "c": claimant("queue", queue, queue)}
        samples = [at(0, a=claimant(), **rest), at(1, a=claimant(cpus=to), **rest)]
        lives = [replace(LIVES["db"], relocatable=relocatable), LIVES["queue"]]
        return failed(samples, lives=lives)

    assert verdicts("2") == set()
    assert judge.UNCONFINED in verdicts("2", relocatable=False)
    assert judge.UNCONFINED in verdicts("2-3")
    assert verdicts("1") == {judge.DOUBLE}
    assert verdicts("2", others="0,2") == {judge.MISPLACED}


@pytest.mark.parametrize(("first", "later", "verdicts"), [(3500, 3000, set()), (3000, 3500, {judge.SHORT})])
def test_a_pod_that_is_resized_counts_with_its_present_request(first, later, verdicts):
    listings = [
        Listing(time, {"db": COVERED, "web": Booking({CPU: request})})
        for time, request in ((0, first), (5, later))
    ]
    samples = [at(time, web=shared(), db=claimant()) for time in (6, 7)]
    assert failed(samples, listings=listings) == verdicts
