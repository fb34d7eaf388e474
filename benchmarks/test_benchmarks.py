"""The benchmarks themselves take too long for a test. This is about how they judge."""

import sys
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from benchmarks import __main__ as bench
from benchmarks import pod_start
from benchmarks.drivers import drivers
from benchmarks.figures import Figure, WrongAnswerError, percentile
from benchmarks.handover.kubelet_counts import failures
from benchmarks.protocols import hooks
from benchmarks.protocols.claims import Held
from benchmarks.protocols.node import Node, Workload
from benchmarks.start_steps import STEPS, steps
from pinfold.model.cpuset import CpuSet
from testing.machines import regular_machine

MET, MISSED = Figure("a < b", 1.0, "ms", 2, peer=1500), Figure("Writes", 1, "", 0)


def run(monkeypatch, figures, *words):
    def measure(_):
        for figure in figures:
            if isinstance(figure, Exception):
                raise figure
            yield figure

    monkeypatch.setattr(bench, "measure", measure)
    monkeypatch.setattr(sys, "argv", ["benchmarks", *words])
    return bench.main()


def test_percentiles_are_by_rank():
    assert [percentile(range(200, 0, -1), percent) for percent in (50, 99, 100)] == [100, 198, 200]


def test_a_missed_target_fails_the_run_and_shows(monkeypatch, capsys, tmp_path):
    assert run(monkeypatch, [MET]) == 0
    assert run(monkeypatch, [MET, MISSED], f"--plot={tmp_path}/plot.svg") == 1
    rows = capsys.readouterr().out.splitlines()
    assert rows[-2:] == ["| a < b | 1 ms | 1,500 ms | 2 ms | met |", "| Writes | 1 |  | 0 | MISSED |"]
    assert "a < b" in [node.text for node in ElementTree.parse(tmp_path / "plot.svg").iter()]


def test_a_wrong_answer_ends_the_run_and_keeps_the_figures_so_far(monkeypatch, capsys):
    assert run(monkeypatch, [MET, WrongAnswerError("two claims share a CPU")]) == 2
    printed = capsys.readouterr()
    assert "two claims share a CPU" in printed.err
    assert "a < b" in printed.out


@pytest.mark.parametrize("words", [["prepar"], ["--peer=/no/such/file"], ["--plot=/no/such/plot.svg"]])
def test_a_bad_argument_is_refused_before_the_run(monkeypatch, words):
    with pytest.raises(SystemExit):
        run(monkeypatch, [MET], *words)


@pytest.mark.parametrize(
    ("claimant", "other", "suits_pinfold", "suits_peer"),
    [
        ("2-3", "0-1,4-7", True, True),
        ("2-3", "0", False, True),
        ("2-3", "0-7", False, False),
        ("2", "0-1,4-7", False, False),
    ],
)
def test_a_fast_reply_counts_only_if_it_is_right(claimant, other, suits_pinfold, suits_peer):
    for driver, is_right in zip(drivers("peer"), (suits_pinfold, suits_peer), strict=True):
        node = Node(SimpleNamespace(machine=regular_machine(), driver=driver))
        node.workloads = {
            "claimant": Workload(None, Held(None, CpuSet.parse("2-3"), {}), CpuSet.parse(claimant)),
            "other": Workload(None, None, CpuSet.parse(other)),
        }
        if is_right:
            node.check()
        else:
            with pytest.raises(WrongAnswerError, match=driver.name):
                node.check()


def kubelet_metrics(operations, calls):
    lines = [
        f'dra_operations_duration_seconds_count{{is_error="{label}",operation_name="PrepareResources"}} {n}'
        for label, n in operations.items()
    ]
    lines += [
        f'dra_grpc_operations_duration_seconds_count{{driver_name="dra.cpu",grpc_status_code="{code}"}} {n}'
        for code, n in calls.items()
    ]
    return "\n".join(lines)


@pytest.mark.parametrize(("good", "bad"), [("false", "true"), ("true", "false")])
def test_the_kubelets_failures_are_counted_whichever_way_round_it_labels_them(good, bad):
    before = kubelet_metrics({good: 1}, {"OK": 1})
    assert failures(before, kubelet_metrics({good: 5}, {"OK": 9})) == 0
    assert failures(before, kubelet_metrics({good: 5, bad: 2}, {"OK": 9, "Unavailable": 1})) == 3
    for readings in ((before, before), ("", before)):
        with pytest.raises(WrongAnswerError):
            failures(*readings)


def missed(figures):
    return [figure.measure for figure in figures if figure.is_missed]


def churn(shared=1.0, claimant=4.0, start=None, peak=40.0):
    times = {"CreateContainer, shared": shared, "CreateContainer, claimant": claimant, "StopContainer": 1}
    times |= {"StartContainer, claimant": start} if start else {}
    return hooks.Churn({hook: [ms / 1000] for hook, ms in times.items()}, peak)


def test_hooks_and_memory_are_held_to_the_peers_and_to_limits_of_their_own():
    assert missed(hooks.judge(churn(1.2, 3.9, 19, 43), churn())) == []
    over = churn(1.3, 4.1, 21, 45)
    assert missed(hooks.judge(over, churn())) == [
        "CreateContainer, shared, p99",
        "CreateContainer, claimant, p99",
        "StartContainer, claimant, p99",
        "Peak RSS, 250 containers",
    ]
    assert missed(hooks.judge(over, None)) == ["StartContainer, claimant, p99"]
    assert missed(hooks.judge(churn(6, start=1), churn(9))) == ["CreateContainer, shared, p99"]


@pytest.mark.parametrize(("ours", "misses"), [(0.29, 0), (0.31, 1)])
def test_a_start_with_a_claim_is_held_to_the_peers(ours, misses):
    pinfold, peer = everyone = drivers("peer")
    seconds = {("plain", one): 0.2 for one in (None, *everyone)}
    seconds |= {("pinned", pinfold): ours, ("pinned", peer): 0.3}
    starts = {key: [dict.fromkeys(STEPS, total / len(STEPS))] for key, total in seconds.items()}
    assert missed(pod_start.judge(starts, everyone)) == ["Pod start with a claim, against the peer"] * misses


def test_a_start_is_cut_into_steps_at_the_runtimes_calls():
    calls = {
        0: "RunPodSandbox for an earlier pod",
        4: "RunPodSandbox for it",
        6: "RunPodSandbox for it returns sandbox id",
        7: "CreateContainer within sandbox",
        11: "StartContainer for it",
    }
    lines = [f'time="1970-01-01T00:00:{at:02}.000000000Z" level=info msg="{it}"' for at, it in calls.items()]
    assert steps("\n".join(lines), 1, 2, 16) == dict(zip(STEPS, (1, 2, 3, 4, 5), strict=True))
    with pytest.raises(WrongAnswerError, match="StartContainer"):
        steps("\n".join(lines[:-1]), 1, 2, 16)
