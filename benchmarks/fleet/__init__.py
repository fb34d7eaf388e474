"""What each agent costs the API server in a large cluster, and how soon one patch reaches every node."""

from benchmarks.fleet.comparison import measure

__all__ = ["measure"]
