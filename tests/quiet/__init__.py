"""Quiet CPUs against real kernels, on virtual nodes of their own. `guest/` has what runs there."""
