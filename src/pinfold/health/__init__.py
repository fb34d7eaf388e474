"""Faults of the hardware: telling them from readings, damping them, and whom they concern."""
