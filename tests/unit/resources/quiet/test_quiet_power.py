"""Power, on the cpufreq files of real machines. No driver is behind them, so no effect is shown."""

import pytest

from testing.quiet_host import PaperHost, grant, write_files
from testing.snapshots import SNAPSHOTS, read_snapshot


def snapshot(name, root):
    if not (path := SNAPSHOTS / f"{name}.tar.bz2").exists():
        pytest.skip("the snapshots of real machines are not here")
    return PaperHost(root, read_snapshot(path, root), {})


@pytest.fixture
def laptop(tmp_path):
    """With intel_pstate, which has no table of frequencies."""
    return snapshot("20em64t-hybrid-1p6c2t+2ca4co1t", tmp_path)


def cpufreq(name, cpu=2):
    return f"sys/devices/system/cpu/cpu{cpu}/cpufreq/{name}"


def policy(host, cpu=2):
    return [host[cpufreq(f"scaling_{name}", cpu)] for name in ("governor", "min_freq", "max_freq")]


def test_the_claims_policies_are_set_and_restored_and_no_other(laptop):
    before, other = laptop.everything(), policy(laptop, 4)
    db = grant("db", "2-3", governor="performance", min_frequency=2_000_000, max_frequency=3_000_000)
    assert laptop.round(db)["db"].shortfall == ""
    assert policy(laptop) == policy(laptop, 3) == ["performance", "2000000", "3000000"]
    assert policy(laptop, 4) == other
    laptop.round()
    assert laptop.everything() == before


def test_a_limit_that_heat_has_lowered_is_not_taken_for_the_original(laptop):
    before, db = policy(laptop), grant("db", "2", max_frequency=3_000_000)
    laptop.round(db)
    laptop[cpufreq("scaling_max_freq")] = "1200000"
    laptop.round(db)
    laptop.round()
    assert policy(laptop) == before


@pytest.mark.parametrize(
    "cause",
    [
        {cpufreq("bios_limit"): "1200000"},
        {
            f"sys/class/thermal/cooling_device0/{name}": text
            for name, text in (("type", "Processor"), ("cur_state", "2"))
        },
    ],
)
def test_a_cap_that_was_there_first_is_not_restored_as_the_admins_limit(laptop, cause):
    write_files(laptop.root, cause | {cpufreq("scaling_max_freq"): "1200000"})
    assert "slows CPUs 2 now" in laptop.round(grant("db", "2", max_frequency=1_000_000))["db"].shortfall
    assert laptop.writes == []


def test_a_limit_that_the_admin_has_raised_is_left(laptop):
    laptop.round(grant("db", "2", max_frequency=3_000_000))
    laptop[cpufreq("scaling_max_freq")] = "3500000"
    laptop.round()
    assert laptop[cpufreq("scaling_max_freq")] == "3500000"


@pytest.mark.parametrize(
    ("tuning", "cause"),
    [
        ({"governor": "ondemand", "max_frequency": 3_000_000}, "choose from performance, powersave"),
        ({"governor": "performance", "min_frequency": 9_000_000}, "they run at 400MHz to"),
        ({"governor": "performance", "max_wake_latency": 0}, "cannot limit the wake-up of CPU 2"),
    ],
)
def test_a_wish_that_the_machine_cannot_meet_changes_nothing(laptop, tuning, cause):
    before = laptop.everything()
    assert cause in laptop.round(grant("db", "2", **tuning))["db"].shortfall
    assert laptop.everything() == before


def test_a_policy_is_set_only_for_a_claim_that_has_all_of_it(laptop):
    for cpu in (2, 3):
        laptop[cpufreq("related_cpus", cpu)] = "2 3"
    half = laptop.round(grant("db", "3", governor="performance"))["db"]
    assert "CPUs 3 share their frequency with CPUs 2" in half.shortfall
    assert laptop.round(grant("db", "2-3", governor="performance"))["db"].shortfall == ""
    assert policy(laptop)[0] == "performance"


def test_limits_are_rounded_inwards_to_the_drivers_table(tmp_path):
    host = snapshot("48amd64-4pa2n6c-sparse", tmp_path)
    steps = sorted(map(int, host[cpufreq("scaling_available_frequencies")].split()))
    host.round(grant("db", "2", min_frequency=steps[0] + 1, max_frequency=steps[-1] - 1))
    assert policy(host)[1:] == [str(steps[1]), str(steps[-2])]
    between = grant("db", "2", min_frequency=steps[0] + 1, max_frequency=steps[1] - 1)
    assert "no frequency within" in host.round(between)["db"].shortfall


def test_without_a_driver_the_claim_is_told_so(tmp_path):
    verdicts = PaperHost(tmp_path).round(
        grant("db", "2", governor="performance"), grant("web", "3", quiet=True)
    )
    assert ("no cpufreq driver" in verdicts["db"].shortfall, verdicts["web"].shortfall) == (True, "")
