"""Quiet CPUs: the host leaves a claim's CPUs, and their power is set as the claim asks."""
