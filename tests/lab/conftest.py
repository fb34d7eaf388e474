import os

import pytest

from lab.errors import UnfitHostError
from lab.isolation.workspace import check_host
from lab.programs.catalog import packaged_programs


@pytest.fixture(scope="session")
def fit_host() -> None:
    """A host that can run a lab, with the downloads done outside any test's time limit."""
    try:
        check_host()
    except UnfitHostError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI must run the lab's tests. {error}", pytrace=False)
        pytest.skip(str(error))
    packaged_programs()
