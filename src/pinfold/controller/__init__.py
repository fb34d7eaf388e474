"""The controller: what needs the whole cluster, or wide rights."""
