"""The drivers under measurement. Both take dra-driver-cpu's flags, and run with their default settings."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks import shipped
from lab.agent import AGENT_PORT


@dataclass(frozen=True)
class Driver:
    name: str
    program: tuple[str, ...]
    ready_path: str

    def command(self, node_name: str, kubeconfig: str) -> list[str]:
        return [
            *self.program,
            f"--kubeconfig={kubeconfig}",
            f"--hostname-override={node_name}",
            f"--bind-address=127.0.0.1:{AGENT_PORT}",
        ]


PINFOLD = Driver("Pinfold", (*shipped.PROGRAM, "agent"), "/readyz")


def drivers(peer: Path | None) -> list[Driver]:
    return [PINFOLD, Driver("the peer", (str(peer),), "/healthz")] if peer else [PINFOLD]
