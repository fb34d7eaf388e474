"""Keeps Pinfold's accounts of a node equal to the kubelet's and the scheduler's."""
