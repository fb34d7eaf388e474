"""What the shared pool has, against what the scheduler sells of it."""

from pinfold.core.state import NodeState
from pinfold.model.books import Account


def cpu_accounts(node: NodeState) -> list[Account]:
    return []
