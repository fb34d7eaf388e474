"""The judge of the latency benchmark."""

from benchmarks.neighbours.columns import ALONE, QUIET, STATIC
from benchmarks.neighbours.judge import PROGRAMS, Turn, figures, table


def turn(tail, waited=0.0):
    latencies = [0.0003] * 97 + [tail] * 3
    return Turn(dict.fromkeys(PROGRAMS, latencies), [0.0] * 97 + [waited] * 3, steal=0.0)


def turns(quiet):
    return {ALONE: [turn(0.001)] * 3, STATIC: [turn(0.004, 0.003)] * 3, QUIET: list(map(turn, quiet))}


def test_each_target_can_be_missed_by_itself_and_one_bad_round_does_not_decide():
    def missed(*quiet):
        return [figure.is_missed for figure in figures(turns(quiet))[:2]]

    assert missed(0.0011, 0.0011, 0.1) == [False, False]
    assert missed(0.0011, 0.0015, 0.0015) == [True, False]
    assert missed(0.003, 0.003, 0.003) == [True, True]


def test_the_table_has_intervals_and_says_where_late_polls_waited():
    lines = table(turns([0.001, 0.002, 0.003])).splitlines()
    assert "| Poller: p99, ms | 1.00 (1.00 to 1.00) | 4.00 (4.00 to 4.00) | 2.00 (1.00 to 3.00) |" in lines
    assert "| Late polls that waited for a CPU, % | None late | 100 | 0 |" in lines
