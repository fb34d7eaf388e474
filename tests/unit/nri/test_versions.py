import pytest

from pinfold.model.container import Runtime
from pinfold.nri.versions import unsolicited_updates_are_safe


@pytest.mark.parametrize(
    ("name", "version", "nri", "safe"),
    [
        ("containerd", "1.7.24~ds1", "", False),
        ("containerd", "v2.3.4", "v0.12.0", False),
        ("containerd", "v2.3.9-k3s1", "v0.12.1", True),
        ("containerd", "v2.3.9", "v0.12.1-0.20260101000000-abcdef", False),
        ("containerd", "v2.4.0-beta.0", "", True),
        ("containerd", "2.10", "0.0.0-unknown", True),
        ("containerd", "v2.4.0", "v0.12.0", False),
        ("containerd", "unknown", "(devel)", False),
        ("v2", "v2.4.2", "0.13.0-rc.1", True),
        ("cri-o", "1.40.0", "v0.13.0", False),
        ("CRIO", "3.0", "1.0", False),
        ("other", "9.9", "", False),
    ],
)
def test_unsolicited_updates_go_only_where_the_deadlock_is_fixed(name, version, nri, safe):
    assert unsolicited_updates_are_safe(Runtime(name, version, nri)) is safe
