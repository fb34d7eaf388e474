"""Each verdict can fail: made-up samples of a node with four CPUs."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.chaos import auditor, judge
from tests.chaos.census import amounts
from tests.chaos.record import (
    CPU,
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
    cpu_set,
    parse_samples,
)
from tests.chaos.report import report
from tests.chaos.sales import NOT_HELD, RELEASING, SLIPPED, gaps, oversales
from tests.chaos.windows import AGENT_DOWN, CONNECTING, OFF_ITS_CPUS, ON_A_CLAIM, RUNTIME_DOWN, windows

LIVES = {
    "db": Life("db", "CPU", claim_uid="db-uid", cpus=1),
    "queue": Life("queue", "CPU", claim_uid="queue-uid", cpus=1),
    "cache": Life("cache", "memory", claim_uid="cache-uid", memory=64),
}
NODE = {CPU: 4000, MEMORY: 1000, HUGEPAGES: 8}
COVERED, SLIPPING = Booking({CPU: 1000}, {CPU: 1000}), Booking({}, {CPU: 1000})
PLACEHOLDER = Booking({CPU: 1000}, is_placeholder=True)


def claimant(pod="db", cpus="3", told="3", **fields):
    return Container(pod, "main", cpus, {f"{pod}-uid": told}, **fields)


def shared(cpus="0-2", name="main", **fields):
    return Container("web", name, cpus, **fields)


def at(time, link=1, listening=True, **containers):
    return Sample(time, containers, listening, link)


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


def outage(repaired_at, intruder="main", listening=True):
    """A shared container starts at 11, while the agent is away from 10 to 14."""
    db, astray = claimant(), shared("0-3", intruder)
    return [
        at(0, db=db),
        at(10, link=0, listening=listening, db=db),
        at(11, link=0, listening=listening, db=db, web=astray),
        at(14, link=2, db=db, web=astray),
        at(repaired_at, link=2, db=db, web=shared(name=intruder)),
    ]


KILLED = [Kill(10, "agent")]
QUIET = [at(0, web=shared("0-3")), at(1, web=shared(), db=claimant()), at(2, web=shared("0-3"))]


def test_a_good_run_passes_and_has_no_window():
    assert (failed(QUIET), found(QUIET)) == (set(), [])


def test_a_run_that_was_cut_short_or_killed_nothing():
    assert failed(QUIET, lives_wanted=1, kills=KILLED) == set()
    assert failed(QUIET, lives_wanted=2, kills=KILLED) == {judge.CURTAILED}
    assert failed(QUIET, lives_wanted=1) == {judge.CURTAILED}
    assert failed(QUIET, lives_wanted=1, kills=KILLED, kept_waiting={}) == {judge.CURTAILED}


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
    assert verdicts(3, **in_pool) == verdicts(None, **in_pool) == {judge.LOST, judge.MISPLACED}
    assert verdicts(1, db=claimant(cpus="0-2"), queue=claimant("queue")) == set()
    assert verdicts(1, db=claimant(cpus="0-3"), queue=claimant("queue")) == {judge.MISPLACED}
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
        pytest.param(
            [
                at(9, cache=Container("cache", "main", "0-3", memory=64)),
                at(10, link=0, cache=Container("cache", "main", "0-3")),
            ],
            id="memory",
        ),
    ],
)
def test_a_lost_grant(samples):
    assert judge.LOST in failed(samples, kills=KILLED)


@pytest.mark.parametrize(("before", "after"), [([], ["file a"]), (["device a"], [])])
def test_a_leak(before, after):
    assert failed(QUIET, stock_before=before, stock_after=after) == {judge.LEAKED}


@pytest.mark.parametrize(("listening", "cause"), [(True, AGENT_DOWN), (False, RUNTIME_DOWN)])
def test_a_window_in_an_outage_is_listed_and_passes(listening, cause):
    samples = outage(14.5, listening=listening)
    assert (failed(samples, kills=KILLED), found(samples)) == (set(), [("web", ON_A_CLAIM, cause, 3.5)])
    facts = facts_of(samples, kills=KILLED)
    assert f"{cause}: web/main was {ON_A_CLAIM} for 3.50 s, 0.50 s of it" in report(facts, samples, {})


def test_a_late_repair():
    assert failed(outage(17.5), kills=KILLED) == {judge.UNREPAIRED}


def test_a_window_that_never_closes():
    samples = outage(99)[:-1]
    assert failed([*samples, replace(samples[-1], time=20)], kills=KILLED) == {judge.UNREPAIRED}


def test_only_the_handshake_excuses_a_window_on_a_new_connection():
    def restarted(time):
        return [at(0, link=0, db=claimant()), at(1, link=2), at(time, link=2, again=claimant(cpus="0-3"))]

    assert (failed(restarted(1.5)), found(restarted(1.5))) == (set(), [("db", OFF_ITS_CPUS, CONNECTING, 0)])
    assert failed(restarted(2.5)) == {judge.MISPLACED}


def test_a_window_between_two_scans_shows_in_the_first_command():
    assert failed([at(0, db=claimant()), at(1, db=claimant(), web=shared(first="0-3"))]) == {judge.MISPLACED}
    assert failed([at(0, db=claimant(first="0-3"))]) == {judge.MISPLACED}
    assert failed([at(0, web=shared("0-3")), at(1, db=claimant(), web=shared(first="0-3"))]) == set()


def test_with_the_plugin_required_only_the_agent_may_have_a_window():
    assert failed(outage(14.5), kills=KILLED, plugin_required=True) == {judge.UNREQUIRED}
    assert failed(outage(14.5, "agent"), kills=KILLED, plugin_required=True) == set()


@pytest.mark.parametrize("kills", [[], [Kill(10, "kubelet")], [Kill(2, "agent")]])
def test_an_outage_that_no_kill_explains(kills):
    assert failed(outage(14.5), kills=kills) == {judge.UNPROVOKED}


def test_a_stuck_pod():
    assert failed(QUIET, lives=[replace(LIVES["db"], trouble="it never ended")]) == {judge.STUCK}


def test_an_auditor_that_misses_things():
    assert failed(QUIET, lives=list(LIVES.values())) == {judge.BLIND}
    assert failed([*QUIET, replace(at(9), gap=7)]) == {judge.BLIND}
    assert failed([at(0, link=0)]) == {judge.BLIND}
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
        cache = Booking({resource: claimed}, {resource: claimed})
        web = Booking({resource: NODE[resource] - claimed + more})
        samples = [at(0, web=shared(), cache=Container("cache", "main", "0-3", memory=64))]
        return failed(samples, listings=[listed(0, cache=cache, web=web)])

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
    line = '{"time": 1, "containers": {}, "listening": true, "link": 1}\n'
    assert parse_samples(line + line[:20]) == [at(1)]


def test_cpu_lists():
    assert (cpu_set("0-2,5,1"), cpu_set("")) == ({0, 1, 2, 5}, set())


def test_the_auditor_needs_nothing_but_the_standard_library():
    load = f"import runpy; runpy.run_path({auditor.__file__!r})"
    assert subprocess.run([sys.executable, "-IS", "-c", load], check=False).returncode == 0
