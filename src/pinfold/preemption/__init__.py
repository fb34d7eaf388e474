"""Evicts pods of lower priority for one that waits for their devices, which the scheduler does not do."""
