"""The pure half of preemption."""
