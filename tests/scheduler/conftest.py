"""One control plane for the scheduler's cases, on the one release whose behaviour they record."""

import os

import pytest

from lab.cluster import start_cluster
from lab.errors import UnfitHostError
from lab.isolation.workspace import check_host
from lab.versions import KUBERNETES, Versions, options_from_environment
from tests.scheduler.bench import Bench, install_classes


@pytest.fixture(scope="package")
def api():
    # Several cases crash the scheduler of 1.34.
    if (release := Versions.from_environment().kubernetes) != "1.36":
        pytest.skip(f"needs Kubernetes 1.36; this is {release}. Set {KUBERNETES}=1.36")
    try:
        check_host()
    except UnfitHostError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must run the scheduler's cases. {error}", pytrace=False)
        pytest.skip(str(error))
    with start_cluster(options_from_environment()) as cluster:
        assert cluster.version[:2] == (1, 36)
        install_classes(cluster.api)
        yield cluster.api


@pytest.fixture
def bench(api):
    bench = Bench(api)
    yield bench
    bench.clear()
