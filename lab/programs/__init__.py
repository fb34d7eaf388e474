"""Fetches and caches the programs that a cluster is made of."""
