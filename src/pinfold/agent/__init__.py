"""The node agent: wiring and loops, no rules."""
