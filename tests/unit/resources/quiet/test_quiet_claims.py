"""What a claim and an admin write, and what the CPU grant makes of it."""

from dataclasses import replace

import pytest

from pinfold.config.keys import from_flags, quiet_config
from pinfold.config.programs import AgentConfig
from pinfold.environment import Environment
from pinfold.model import guards
from pinfold.model.claim import OpaqueConfig
from pinfold.model.cpuset import CpuSet
from pinfold.model.errors import ClaimError, InputError, InvalidClaimError
from pinfold.model.tuning import Tuning
from pinfold.resources.cpu.records import decode_record, encode_record
from pinfold.resources.cpu.rules import booking
from pinfold.resources.cpu.rules.parameters import parameters_for
from pinfold.resources.cpu.rules.state import CpuState
from pinfold.resources.cpu.rules.tuning import require_allowed
from pinfold.resources.parameters import guarded
from pinfold.resources.quiet.resource import require_rights_to_undo
from testing.quiet_host import PaperHost, grant
from testing.values import claim, node_state, share
from testing.workloads import request

RESERVED = CpuSet.of([0])
LIMITS = {"allowed-governors": "performance", "allowed-frequencies": "1GHz-3GHz", "min-wake-latency": "5us"}


def asking(amount=2, **cpu_config):
    config = OpaqueConfig({"apiVersion": "v1alpha1", "cpuConfig": cpu_config})
    return claim("db", share(amount), configs=(config,))


def configured(**flags):
    return quiet_config(from_flags({"quiet-cpus": True, **flags}))


def test_units_are_read_and_the_tuning_outlasts_the_agent():
    wishes = {"maxWakeLatency": "0.5 ms", "minFrequency": "800MHz", "maxFrequency": "2.4GHz"}
    wanted = replace(asking(quiet=True, keepInterrupts=True, **wishes), pci_addresses=("0000:00:03.0",))
    held = booking.allocate(node_state(), wanted, "secret")
    assert held.shares[0].tuning == Tuning(True, True, 500, None, 800_000, 2_400_000, ("0000:00:03.0",))
    assert decode_record(encode_record(held, "boot"), "boot") == held


@pytest.mark.parametrize(
    ("cpu_config", "message"),
    [
        ({"quiet": "true"}, "without quotes"),
        ({"quite": True}, "did you mean quiet"),
        ({"maxWakeLatency": 10}, "such as 10us"),
        ({"maxWakeLatency": "0.5us"}, "whole microseconds"),
        ({"maxWakeLatency": "9999999999ms"}, "not a latency"),
        ({"minFrequency": 2400000}, "such as 2.4GHz"),
        ({"minFrequency": "0GHz"}, "not a frequency"),
        ({"minFrequency": "3GHz", "maxFrequency": "2GHz"}, "above maxFrequency"),
        ({"governor": "../performance"}, "not a governor"),
        ({"governor": True}, "not a governor"),
    ],
)
def test_a_bad_parameter_is_refused_with_the_remedy(cpu_config, message):
    with pytest.raises(InvalidClaimError, match=message):
        parameters_for(asking(**cpu_config), "cpu")


def test_quiet_takes_whole_cores_unless_the_claim_says_otherwise():
    with pytest.raises(ClaimError, match="unless wholeCores is false"):
        booking.allocate(node_state(), asking(1, quiet=True), "secret")
    for otherwise in ({"wholeCores": False}, {"placement": "spread-cores"}):
        assert len(booking.allocate(node_state(), asking(1, quiet=True, **otherwise), "secret").cpus) == 1


@pytest.mark.parametrize(("quiet", "reserved"), [(True, "0"), (True, ""), (False, "0")])
def test_the_attribute_needs_the_setting_and_a_reserved_cpu(quiet, reserved):
    devices = CpuState.of(node_state(quiet=quiet, reserved=CpuSet.parse(reserved))).offer.devices
    assert {one.attributes.get("dra.cpu/quiet") for one in devices} == {(quiet and bool(reserved)) or None}


def test_admission_keeps_the_claim_from_other_nodes_and_from_halves_of_cores():
    power = {
        "driver": "dra.cpu",
        "parameters": {"apiVersion": "v1alpha1", "cpuConfig": {"maxWakeLatency": 0}},
    }
    for devices, whole_cores in (
        ({"requests": [request(2, deviceClassName="dra.cpu-quiet")]}, True),
        ({"requests": [request(2)], "config": [{"opaque": power}]}, False),
    ):
        added = [one["cel"]["expression"] for one in guarded("default", devices)[0]["exactly"]["selectors"]]
        assert guards.is_quiet() in added
        assert (guards.at_least(guards.WHOLE_CORES, 2) in added) == whole_cores
        assert all(map(guards.is_guard, added))


@pytest.mark.parametrize(
    ("cpu_config", "flags", "message"),
    [
        ({"quiet": True}, {"quiet-cpus": False}, "set quietCPUs"),
        ({"governor": "performance"}, {}, "drop it, or have an admin set allowedGovernors"),
        ({"governor": "powersave"}, LIMITS, "ask for performance"),
        ({"maxFrequency": "2GHz"}, {}, "allowedFrequencies"),
        ({"maxFrequency": "3.1GHz"}, LIMITS, "ask for 1000MHz-3000MHz"),
        ({"maxWakeLatency": "1ms"}, {}, "minWakeLatency"),
        ({"maxWakeLatency": 0}, LIMITS, "ask for 5us or more"),
        ({"keepInterrupts": True}, {}, "add a request for the NIC"),
    ],
)
def test_a_wish_beyond_the_admins_limits_is_refused(cpu_config, flags, message):
    node = node_state(reserved=RESERVED)
    offer, within = CpuState.of(node).offer, asking(governor="performance", maxWakeLatency="5us")
    require_allowed(booking.allocate(node, within, "secret"), offer, configured(**LIMITS))
    with pytest.raises(ClaimError, match=message):
        require_allowed(booking.allocate(node, asking(**cpu_config), "secret"), offer, configured(**flags))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"quiet-exempt": "../kubepods"}, "names no cgroup"),
        ({"quiet-exempt": "/"}, "names no cgroup"),
        ({"quiet-exempt": "a," * 100}, "more than 64"),
        ({"allowed-frequencies": "3GHz"}, "not a range"),
        ({"allowed-frequencies": "3GHz-1GHz"}, "runs backwards"),
        ({"quiet-cpus": False, "min-wake-latency": "0"}, "needs quietCPUs"),
        ({"rdt-only": True}, "serves no CPU claims"),
    ],
)
def test_a_bad_setting_is_refused(flags, message):
    with pytest.raises(InputError, match=message):
        configured(**flags)


def test_a_service_is_named_as_systemctl_or_the_file_system_shows_it():
    exempt = configured(
        **{"quiet-exempt": "ovs.service, /sys/fs/cgroup/machine.slice/, a.slice/b@1.service,"}
    )
    assert exempt.exempt == ("system.slice/ovs.service", "machine.slice", "a.slice/b@1.service")


def test_a_rollout_that_would_lose_the_rights_to_restore_is_refused(tmp_path):
    host = PaperHost(tmp_path)
    (tmp_path / "var/run/cdi/.pinfold").mkdir(parents=True)
    (tmp_path / "ledger").symlink_to("var/run/cdi/.pinfold")

    def roll_out(**flags):
        config = AgentConfig("n", host_root=tmp_path, generation=2, quiet=configured(**flags))
        require_rights_to_undo(config, Environment(client=None, boot_id="boot"))

    host.round(grant("plain", "2"))
    roll_out(**{"quiet-cpus": False})
    host.round(grant("db", "2", quiet=True, max_wake_latency=5))
    roll_out(**LIMITS)
    for flags, cause in (({"quiet-cpus": False}, "quietCPUs is off"), ({}, "no power setting")):
        with pytest.raises(InputError, match=cause):
            roll_out(**flags)
