"""Each verdict can fail: made-up samples of a node with four CPUs."""

import subprocess
import sys

import pytest
from msgspec.structs import replace

from tests.chaos import auditor, judge
from tests.chaos.record import Container, Facts, Kill, Life, Patience, Sample, cpu_set, parse_samples
from tests.chaos.report import report
from tests.chaos.windows import AGENT_DOWN, CONNECTING, OFF_ITS_CPUS, ON_A_CLAIM, RUNTIME_DOWN, windows

LIVES = {
    "db": Life("db", "CPU", claim_uid="db-uid", cpus=1),
    "queue": Life("queue", "CPU", claim_uid="queue-uid", cpus=1),
    "cache": Life("cache", "memory", claim_uid="cache-uid", memory=64),
}


def claimant(pod="db", cpus="3", told="3", **fields):
    return Container(pod, "main", cpus, {f"{pod}-uid": told}, **fields)


def shared(cpus="0-2", name="main", **fields):
    return Container("web", name, cpus, **fields)


def at(time, link=1, listening=True, **containers):
    return Sample(time, containers, listening, link)


def facts_of(samples, **fields):
    pods = {container.pod for sample in samples for container in sample.containers.values()}
    lives = [life for pod, life in LIVES.items() if pod in pods]
    return replace(Facts(Patience(handshake=1, repair=3, blindness=2), lives), **fields)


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


def test_a_half_written_sample_is_left_out():
    line = '{"time": 1, "containers": {}, "listening": true, "link": 1}\n'
    assert parse_samples(line + line[:20]) == [at(1)]


def test_cpu_lists():
    assert (cpu_set("0-2,5,1"), cpu_set("")) == ({0, 1, 2, 5}, set())


def test_the_auditor_needs_nothing_but_the_standard_library():
    load = f"import runpy; runpy.run_path({auditor.__file__!r})"
    assert subprocess.run([sys.executable, "-IS", "-c", load], check=False).returncode == 0
