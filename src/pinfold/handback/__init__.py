"""Pods whose claim a node cannot deliver are handed back, to be placed again."""
