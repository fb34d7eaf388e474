"""The host leaves and returns. The first tests are failures that other projects have had."""

import errno
import itertools
from dataclasses import replace

import pytest

from pinfold.config.programs import AgentConfig
from pinfold.core.containers import create
from pinfold.daemon.store import Store
from pinfold.environment import Environment
from pinfold.host.files import Files
from pinfold.model.cpuset import CpuSet
from pinfold.resources.quiet.journal import JOURNAL_FILE, Journal
from pinfold.resources.quiet.masks import format_mask, parse_mask
from pinfold.resources.quiet.resource import QuietResource
from testing.fake_runtime import make_container
from testing.quiet_host import (
    CGROUPS,
    CONTAINER,
    DEFAULT,
    MACHINE,
    PAUSE,
    PAUSE_THREADS,
    SYSTEM,
    WORKQUEUES,
    PaperHost,
    grant,
    irq,
)
from testing.values import node_state

DB, WEB = grant("db", "6-7", quiet=True), grant("web", "2", quiet=True)
LATENCY = "sys/devices/system/cpu/cpu6/power/pm_qos_resume_latency_us"


@pytest.fixture
def host(tmp_path):
    return PaperHost(tmp_path)


def failing(suffix, number):
    class Failing(Files):
        def write_value(self, path, text):
            if path.endswith(suffix):
                raise OSError(number, errno.errorcode[number])
            super().write_value(path, text)

    return Failing()


def test_two_claims_do_not_overwrite_each_others_masks(host):
    host.round(DB)
    host.round(DB, WEB)
    assert (host[irq(24)], host[DEFAULT], host[SYSTEM]) == ("0-1,3-5", "3b", "0-1,3-5")
    host.round(WEB)
    assert (host[irq(24)], host[irq(25)], host[DEFAULT]) == ("0-1,3-7", "6", "fb")


def test_a_late_or_repeated_release_does_not_undo_the_next_claim_on_those_cpus(host):
    following = grant("next", "6-7", quiet=True)
    host.round(DB)
    host.round(DB, following)
    for _ in range(2):  # A release is no step of its own: the first claim is merely gone.
        host.round(following)
        assert (host.writes, host[WORKQUEUES]) == ([], "3f")


def test_a_restart_does_not_take_our_values_for_the_originals(host):
    host[LATENCY] = "100"
    before = host.everything()
    for _ in range(3):
        host.round(grant("db", "6-7", quiet=True, max_wake_latency=5))
    assert host[LATENCY] == "5"
    host.round()
    assert host.everything() == before


@pytest.mark.parametrize(
    ("cpus", "mask"),
    [("0", "1"), ("0-31", "ffffffff"), ("0,32", "1,00000001"), ("65", "2,00000000,00000000")],
)
def test_a_mask_has_no_more_words_than_it_needs(cpus, mask):
    assert format_mask(CpuSet.parse(cpus)) == mask
    assert parse_mask(f"00000000,{mask}") == CpuSet.parse(cpus)


def test_no_container_is_moved_with_the_host_wherever_the_pods_cgroup_is(host):
    (host.root / CGROUPS / "node").mkdir()
    (host.root / CGROUPS / "kubepods").rename(host.root / CGROUPS / "node/kubepods")
    for name, text in {
        "cpuset.cpus": "",
        "cgroup.subtree_control": "cpuset",
        "kubelet/cpuset.cpus": "",
    }.items():
        host[f"{CGROUPS}/node/{name}"] = text
    host.round(DB)
    found = [host[f"{CGROUPS}/node/{name}cpuset.cpus"] for name in ("", "kubepods/", "kubelet/")]
    assert found == ["", "", "0-5"]


@pytest.mark.parametrize(("inherited", "restored"), [("0-5", "0-7"), ("4-5", "4-7"), ("7", "7")])
def test_a_new_interrupt_leaves_and_does_not_keep_our_default(host, inherited, restored):
    host[irq(27)] = "0-5"  # The admin's, and equal to ours by chance.
    host.round(DB)
    host[irq(30)] = inherited
    host.round(DB)
    assert not CpuSet.parse(host[irq(30)]) & DB.cpus
    host[irq(31)] = inherited
    host.round()
    assert [host[irq(number)] for number in (27, 30, 31)] == ["0-5", restored, restored]


def test_anothers_change_is_repaired_and_is_what_remains(host):
    host.round(DB)
    host[WORKQUEUES] = "f1"
    host.round(DB)
    assert host[WORKQUEUES] == "31"
    host[irq(24)] = "3"
    host.round()
    assert (host[WORKQUEUES], host[irq(24)]) == ("f1", "3")


def test_only_what_touches_quiet_cpus_moves_and_to_no_other_claim(host):
    verdicts = host.round(DB, grant("plain", "1,4"))
    assert (verdicts.keys(), verdicts["db"].shortfall) == ({"db"}, "")
    assert [host[irq(number)] for number in (24, 25, 26)] == ["0,2-3,5", "5", "1"]
    assert (host[f"{CGROUPS}/user.slice/cpuset.cpus"], host[f"{CGROUPS}/{CONTAINER}/cpuset.cpus"]) == (
        "5",
        "",
    )


def test_a_plain_claim_moves_pause_containers_and_nothing_else(host):
    before = host.everything()
    host.round(grant("plain", "6-7"))
    changed = {name: text for name, text in host.everything().items() if before.get(name, text) != text}
    assert changed == {PAUSE: "0"}
    host.round(grant("plain", "6-7"), grant("more", "1"))
    assert host.writes == []
    host.round()
    assert host.everything() == before


@pytest.mark.parametrize(("placed", "moved"), [("0-1", "0-1"), ("4-7", "4-5"), ("6-7", "0")])
def test_a_pause_container_that_its_runtime_has_placed_leaves_only_the_claimed_cpus(host, placed, moved):
    host[PAUSE] = placed
    host.round(DB)
    assert host[PAUSE] == moved
    host.round()
    assert host[PAUSE] == placed


@pytest.mark.parametrize(("placed", "moved"), [("", "0-5"), ("6-7", "6-7")])
def test_a_sandbox_that_does_its_pods_work_is_not_squeezed_onto_the_reserved_cpu(host, placed, moved):
    host[PAUSE], host[PAUSE_THREADS] = placed, "4242\n4243"
    host.round(grant("plain", "6-7"))
    assert host[PAUSE] == moved


def test_the_pause_container_is_found_idle_in_cruns_child(host):
    scope = PAUSE.replace("pause/cpuset.cpus", "crio-1.scope")
    host[f"{scope}/cpuset.cpus"] = host[f"{scope}/cgroup.threads"] = ""
    host[f"{scope}/container/cgroup.threads"] = "4243"
    host.round(grant("plain", "6-7"))
    assert host[f"{scope}/cpuset.cpus"] == "0"


def test_a_container_that_is_created_during_a_reading_is_not_taken_for_a_pause_container(host):
    config = AgentConfig("n", host_root=host.root)
    store = Store(node_state([grant("plain", "6-7")], MACHINE, reserved=CpuSet.of([0])), pytest.fail)
    resource = QuietResource(config, Environment(client=None, boot_id="boot"), store, None, metrics=None)
    earlier = replace(store.state, runtime_problem=None)
    observed = resource.observe(earlier, None)

    def moved(node):
        return [write.setting.name for write in resource.plan(node, observed).writes[1:]]

    pause = CONTAINER.replace("main", "pause")
    assert moved(earlier) == [CONTAINER, pause]
    boxed = make_container("main")
    pod = replace(boxed.sandbox, cgroup_parent=f"/{CONTAINER.removesuffix('/main')}", handler="gvisor")
    assert moved(create(earlier, replace(boxed, sandbox=pod)).node) == []  # All of it follows the pool.
    assert moved(create(earlier, replace(make_container("main"), cgroups_path=f"/{CONTAINER}")).node) == [
        pause
    ]


@pytest.mark.parametrize("unchosen", ["", "0-7"])
def test_the_host_does_not_gain_isolated_cpus(tmp_path, unchosen):
    host = PaperHost(tmp_path, replace(MACHINE, isolated=CpuSet.parse("4-5")))
    host[SYSTEM] = unchosen
    host.round(DB)
    assert (host[SYSTEM], host[irq(25)]) == ("0-3", "0-3")


def test_an_exempt_service_stays_and_its_neighbours_leave(host):
    slice_ = f"{CGROUPS}/system.slice"
    host[f"{slice_}/cgroup.subtree_control"] = "cpuset"
    host[f"{slice_}/ovs.service/cpuset.cpus"] = host[f"{slice_}/cron.service/cpuset.cpus"] = ""
    host.round(DB)
    host.exempt = ("system.slice/ovs.service",)
    host.round(DB)
    found = [host[f"{slice_}/{name}cpuset.cpus"] for name in ("", "ovs.service/", "cron.service/")]
    assert found == ["", "", "0-5"]


def test_the_host_is_never_left_without_a_cpu(host):
    before = host.everything()
    verdicts = host.round(grant("db", "1-7", quiet=True), unplugged=CpuSet.of([0]))
    assert "no CPU is left for the host" in verdicts["db"].shortfall
    assert host.everything() == before


def test_a_cpu_that_is_unplugged_meanwhile_is_given_back_too(host):
    before = host.everything()
    host.round(DB)
    host[irq(24)] = "0-4"
    host.round(unplugged=CpuSet.parse("5-7"))
    assert host.everything() == before


def test_a_write_that_fails_is_the_claims_shortfall_and_a_managed_interrupt_is_not(host):
    host["proc/irq/25/effective_affinity_list"] = "6"
    assert "cannot set irq 25: ENOSPC" in host.round(DB, files=failing(irq(25), errno.ENOSPC))["db"].shortfall
    assert [notice.reason for notice in host.review.standing] == ["HostSettingFailed"]
    assert host.round(DB, files=failing(irq(25), errno.EIO))["db"].shortfall == ""


def test_an_interrupt_whose_chip_takes_no_affinity_fails_no_claim(host):
    host["proc/irq/24/effective_affinity_list"] = "0-7"
    assert host.round(DB, files=failing(irq(24), errno.EINVAL))["db"].shortfall == ""


def test_one_that_refuses_only_the_new_cpus_is_tried_again(host):
    class Unplugged(Files):
        def write_value(self, path, text):
            if path.endswith(irq(24)) and text != "0-7\n":
                raise OSError(errno.EINVAL, "EINVAL")
            super().write_value(path, text)

    assert host.round(DB, files=Unplugged())["db"].shortfall == "cannot set irq 24: EINVAL"


def test_what_could_not_be_restored_is_restored_later(host):
    before = host.everything()
    host.round(DB)
    host.round(files=failing(WORKQUEUES, errno.EROFS))
    assert (host[WORKQUEUES], host.review.is_final) == ("3f", False)
    host.round()
    assert host.everything() == before


def test_with_a_full_disk_nothing_is_changed_and_all_is_restored(host):
    class Full(Files):
        def replace(self, path, content):
            raise OSError(errno.ENOSPC, "No space left on device")

    before = host.everything()
    assert "cannot note" in host.round(DB, files=Full())["db"].shortfall
    assert host.everything() == before
    host.round(DB)
    host.round(files=Full())
    assert host.everything() == before


class Killed(BaseException):
    pass


def dying_at(last):
    files, count = Files(), itertools.count(1)

    def counted(call):
        def write(*arguments):
            if next(count) == last:
                raise Killed
            return call(*arguments)

        return write

    for name in ("write_value", "_rename", "_unlink"):
        setattr(files, name, counted(getattr(files, name)))
    return files


@pytest.mark.parametrize("then", [(), (DB,), (WEB,)], ids=["released", "held", "another"])
def test_after_a_kill_at_any_write_every_setting_is_what_it_was(host, then):
    before, tuned = host.everything(), grant("db", "6-7", quiet=True, max_wake_latency=0)
    for write in itertools.count(1):
        files = dying_at(write)
        try:
            for grants in ((tuned,), (tuned, WEB), (WEB,), ()):
                host.round(*grants, files=files)
        except Killed:
            host.round(*then)
            host.round()
            assert host.everything() == before, write
        else:
            break
    assert write > 30


@pytest.mark.parametrize("note", ['["irq",["1"]],["x",["1"]]', '["max-frequency",["1"]],["1",[]]', "1"])
def test_a_damaged_journal_is_reported_and_not_obeyed(tmp_path, note):
    (tmp_path / JOURNAL_FILE).write_text(f'{{"version":1,"bootId":"boot","loans":[[{note}]]}}')
    journal = Journal(tmp_path, "boot", Files())
    assert "cannot read" in journal.recover()
    assert journal.notes == {}


def test_what_stays_is_named_with_the_boot_argument_that_ends_it(host):
    for number, allowed, effective in ((40, "4-7", "6"), (41, "6-7", "6"), (42, "4-7", "4")):
        host[irq(number)], host[f"proc/irq/{number}/effective_affinity_list"] = allowed, effective
        (host.root / irq(number)).chmod(0o444)
    host["sys/class/net/eth0/queues/rx-0/rps_cpus"] = "41"
    found = host.round(DB)["db"].disturbances
    assert [(one.name, one.boot_argument) for one in found] == [
        ("tick", "nohz_full=1-7"),
        ("rcu", "rcu_nocbs=1-7"),
        ("managed-interrupts", "isolcpus=managed_irq,1-7"),
        ("rps", ""),
    ]
    assert ("interrupts 40 fire" in found[2].cause, found[3].cause[-6:]) == (True, "CPUs 6")


@pytest.mark.parametrize(
    ("words", "nohz_full", "left"),
    [
        ("rcu_nocbs=2-N", "", ["tick"]),
        ("rcu-nocbs=all", "", ["tick"]),
        ("rcu_nocbs", "", ["tick", "rcu"]),
        ("ro -- rcu_nocbs=all", "", ["tick", "rcu"]),
        ("nohz_full=1-7", "1-7", []),
    ],
)
def test_boot_arguments_that_are_there_are_not_advised(tmp_path, words, nohz_full, left):
    host = PaperHost(tmp_path, replace(MACHINE, nohz_full=CpuSet.parse(nohz_full)))
    host["proc/cmdline"] = words
    assert [one.name for one in host.round(DB)["db"].disturbances] == left


def test_a_claim_keeps_its_devices_interrupts_also_those_that_come_later(host):
    device = "sys/bus/pci/devices/0000:00:03.0"
    db = grant("db", "6-7", quiet=True, keep_interrupts=True, pci_addresses=("0000:00:03.0",))
    assert "no PCI device 0000:00:03.0" in host.round(db)["db"].shortfall
    host[f"{device}/msi_irqs/26"] = "msix"
    host.round(db)
    host[f"{device}/msi_irqs/30"], host[irq(30)] = "msix", "0-5"
    host.round(db)
    assert [host[irq(number)] for number in (24, 26, 30)] == ["0-5", "6-7", "6-7"]
    host.round()
    assert [host[irq(number)] for number in (24, 26, 30)] == ["0-7", "1", "0-7"]


def test_interrupts_that_a_claim_cannot_have_are_not_quietly_left_out(host):
    keeping = {"keep_interrupts": True, "pci_addresses": ("0000:00:03.0",)}
    host["sys/bus/pci/devices/0000:00:03.0/msi_irqs/26"] = "msix"
    verdicts = host.round(db := grant("db", "6-7", **keeping), grant("web", "2", **keeping))
    assert (verdicts["db"].shortfall, host[irq(26)]) == ("", "6-7")
    assert "another claim keeps" in verdicts["web"].shortfall
    host.round()
    host["proc/irq/26/effective_affinity_list"] = "1"
    (host.root / irq(26)).chmod(0o444)
    assert "only the kernel can move" in host.round(db)["db"].shortfall
