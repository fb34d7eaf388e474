"""Which ConfigMap applies, who may use a group, and which threads move there."""

from dataclasses import replace

import pytest

from pinfold.config.rdt import may_use, parse_namespaces
from pinfold.resources.rdt.mover import Mover, Threads
from pinfold.resources.rdt.rules.precedence import choose
from testing.resctrl_memory import in_memory
from testing.sysfs import write_files
from testing.values import container


def test_the_fallback_on_the_default_can_be_turned_off():
    for fallback, name in ((True, "rc-config.default"), (False, None)):
        choice = choose("n", "db", {"rc-config.default"}, fallback=fallback)
        assert choice.name == name
        assert "no ConfigMap rc-config/rc-config.group.db" in choice.warning
    assert choose("n", "", {"rc-config.default"}, fallback=False).name == "rc-config.default"


def test_a_groups_own_namespaces_beat_the_wildcard():
    limits = parse_namespaces("gold=db, web; batch=*; *=ops")
    asked = [("gold", "web"), ("gold", "ops"), ("batch", "any"), ("other", "ops"), ("other", "web")]
    assert [may_use(limits, *pair) for pair in asked] == [True, False, True, True, False]


@pytest.mark.parametrize(("root", "file"), [("", "cgroup.threads"), ("cpuset/", "tasks")])
def test_threads_are_found_on_either_cgroup_version_at_any_depth(tmp_path, root, file):
    pod = f"{root}kubepods/db"
    files = {f"{pod}/db/{file}": "7\n8", f"{pod}/db/own/{file}": "9", f"{pod}/sandbox-db/{file}": "5"}
    threads = Threads(write_files(tmp_path, files | ({} if root else {"cgroup.controllers": "cpuset"})))
    assert threads.of_container(container("db")) == {7, 8, 9}
    assert threads.of_sandbox(container("db").sandbox) == {5}
    assert threads.of_container(container("gone")) == set()
    sandboxed = replace(container("db").sandbox, handler="gvisor")
    write_files(tmp_path, {f"{pod}/{file}": "4"})
    assert threads.of_container(replace(container("db"), sandbox=sandboxed)) == {4, 5, 7, 8, 9}


def test_a_node_group_that_no_config_map_can_be_named_for_gets_another_remedy():
    assert "create it" in choose("n", "ice-lake.2", (), fallback=True).warning
    for group in ("ICX", "ice_lake"):
        assert "change the label" in choose("n", group, (), fallback=True).warning


def test_only_a_claimant_is_taken_out_of_the_roots_monitoring_groups(tmp_path):
    kernel, client = in_memory("amd-2s", tmp_path)
    own, other = kernel.threads.spawn(), kernel.threads.spawn()
    kernel.make_monitor(kernel.root, "theirs")
    kernel.write_tasks(theirs := kernel.root.monitors["theirs"], f"{own},{other}")
    files = {"cpuset/kubepods/db/db/tasks": str(own), "cpuset/kubepods/web/web/tasks": str(other)}
    mover, db = Mover(client, Threads(write_files(tmp_path, files))), container("db")
    assert mover.unmonitor([db, container("gone")]) == [(db, "theirs")]
    assert (kernel.members(theirs), mover.unmonitor([db])) == ([other], [])
