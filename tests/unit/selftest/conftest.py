from tests.unit.diagnose.conftest import paper, pinfold  # noqa: F401
