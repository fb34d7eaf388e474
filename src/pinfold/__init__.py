"""A Kubernetes DRA driver that gives a container its own part of the machine."""
