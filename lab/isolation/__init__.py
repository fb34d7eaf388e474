"""Keeps the lab apart from its host: namespaces, cgroups, and their removal."""
