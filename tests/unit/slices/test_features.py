from typing import Any

import pytest

from pinfold.model.errors import InputError
from pinfold.slices.features import ServerFeatures, features_kept, parse_server_version, probe_slice

ALL = ServerFeatures(version=(1, 35))
NO_SHARING = ServerFeatures(version=(1, 35), consumable_capacity=False)


def probe() -> dict[str, Any]:
    return probe_slice("dra.cpu", "n1")


def test_a_server_that_keeps_everything_changes_nothing() -> None:
    assert features_kept(ALL, probe(), probe()) == ALL
    assert features_kept(NO_SHARING, probe(), probe()) == NO_SHARING


def test_dropped_sharing_is_noticed() -> None:
    stored = probe()
    del stored["spec"]["devices"][0]["allowMultipleAllocations"]
    assert features_kept(ALL, probe(), stored) == NO_SHARING


def test_a_dropped_policy_is_noticed() -> None:
    stored = probe()
    del stored["spec"]["devices"][0]["capacity"]["probe"]["requestPolicy"]
    assert features_kept(ALL, probe(), stored) == NO_SHARING


def test_a_write_without_gated_fields_proves_nothing() -> None:
    assert features_kept(ALL, {"spec": {"devices": []}}, {"spec": {}}) == ALL


@pytest.mark.parametrize(
    "answer",
    [
        {"major": "1", "minor": "34"},
        {"major": "1", "minor": "34+", "gitVersion": "v1.34.2-eks-1"},
        {"major": "", "minor": "", "gitVersion": "v1.34.3+k3s1"},
        {"major": "1", "minor": "34", "gitVersion": "v0.0.0-master"},
    ],
)
def test_server_versions(answer: dict[str, str]) -> None:
    assert parse_server_version(answer) == (1, 34)


def test_an_answer_without_a_version() -> None:
    with pytest.raises(InputError, match="check that the kubeconfig"):
        parse_server_version({"status": "ok"})
