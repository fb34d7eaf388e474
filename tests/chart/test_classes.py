from pinfold.slices.classes import CLASS_SELECTORS
from tests.chart.test_chart import objects


def test_offline_commands_know_the_classes_as_they_are_installed():
    classes = {name: one["spec"] for (kind, name), one in objects().items() if kind == "DeviceClass"}
    assert {name: spec["selectors"] for name, spec in classes.items()} == {
        name: [{"cel": {"expression": expression}}] for name, expression in CLASS_SELECTORS.items()
    }
