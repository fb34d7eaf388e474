import re

import pytest

from lab.isolation.workspace import CHECKOUT
from pinfold.admission.rules.catalog import Catalog
from pinfold.slices.classes import CLASS_SELECTORS
from tests.chart.test_chart import objects


def test_offline_commands_know_the_classes_as_they_are_installed():
    classes = {name: one["spec"] for (kind, name), one in objects().items() if kind == "DeviceClass"}
    assert {name: spec["selectors"] for name, spec in classes.items()} == {
        name: [{"cel": {"expression": expression}}] for name, expression in CLASS_SELECTORS.items()
    }


def test_admission_knows_every_class():
    assert [name for name in CLASS_SELECTORS if not Catalog().sure_scope(name)] == []


@pytest.mark.parametrize(
    ("policy", "spared"), [("raise", set()), ("scheduler", {"dra.cpu-single", "dra.cpu-group"})]
)
def test_the_policies_know_every_cpu_class_that_concerns_them(policy, spared):
    text = (CHECKOUT / f"deploy/helm/pinfold/templates/{policy}-policy.yaml").read_text()
    [pattern] = re.findall(r'"(\^dra\[\.\]cpu.*?)"', text)
    classes = (name for name in CLASS_SELECTORS if name.startswith("dra.cpu"))
    assert {name for name in classes if not re.match(pattern, name)} == spared
