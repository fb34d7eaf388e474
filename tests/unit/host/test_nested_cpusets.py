"""On plain files. tests/e2e/test_ready.py has the kernel's verdict on the order of the writes."""

from pinfold.host.files import Files
from pinfold.host.nested_cpusets import is_behind, move_tree
from testing.values import cpus

TREE = {"": "0-7", "all": "0-7", "all/two": "2-3", "part": "3-5", "unset": ""}


def test_children_follow_their_container_and_return_to_what_their_owner_chose(tmp_path):
    def shown():
        return [(tmp_path / name / "cpuset.cpus").read_text() for name in TREE]

    for name, text in TREE.items():
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "cpuset.cpus").write_text(text)
    move_tree(str(tmp_path), cpus("0-1,4-5"), Files())
    assert shown() == ["0-1,4-5", "0-1,4-5", "0-1,4-5", "4-5", ""]
    assert not is_behind(str(tmp_path), cpus("0-1,4-5"), Files())

    (tmp_path / "part/cpuset.cpus").write_text("4")  # Its owner.
    (tmp_path / "cpuset.cpus").write_text("0-7")  # The runtime.
    assert is_behind(str(tmp_path), cpus("0-7"), Files())
    move_tree(str(tmp_path), cpus("0-7"), Files())
    assert shown() == ["0-7", "0-7", "2-3", "4", ""]
