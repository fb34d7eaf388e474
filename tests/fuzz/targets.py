"""Every target, by name."""

from tests.fuzz import documents, ledger, objects, values, wire

TARGETS = {one.name: one for module in (wire, values, documents, ledger, objects) for one in module.TARGETS}
