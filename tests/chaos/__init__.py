"""Pods live and die on the lab while its programs are killed. docs/chaos.md has the method."""
